// Package etcd compacts a running etcd cluster through its client API. It needs no access
// to the members' files, and writes no key.
//
// A [Cluster] is one store.Store. Each call connects, finds the members from the given
// endpoints, and disconnects. A job then takes these steps:
//
//  1. It waits until every voting member is healthy.
//  2. It drops old revisions, if its [Config] asks for that.
//  3. It defragments one member at a time, and checks the health of all before each. The
//     leader goes last, after it has handed over the leadership.
//  4. It disarms the NOSPACE alarm of each member that has room again.
//
// The decisions are pure functions of a view of the cluster, in decide.go. The job's I/O
// is in job.go.
//
// Advice names a setting in braces, such as {cacert}. The setting is a flag on the command
// line and a key in an executor's configuration, so Config.SettingName words it before the
// text leaves the package.
package etcd
