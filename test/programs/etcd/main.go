// Command etcd is the upstream etcd server, for the tests in the directory above.
// Upstream's own main package cannot be installed with go install, because its
// go.mod has replace directives.
package main

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() {
	etcdmain.Main(os.Args)
}
