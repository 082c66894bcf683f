// Command etcdctl is the upstream client of the same version as the server. The manual's
// recipes must work with it, and its output differs from that of Debian's.
package main

import "go.etcd.io/etcd/etcdctl/v3/ctlv3"

func main() {
	ctlv3.MustStart()
}
