// Package tablehost is the service that leads the buckets of hosted tables. It is the
// fourth service, beside the planner, the executor and the tracker in services/. It
// runs in an executor's process and under that executor's name, but has its own lease.
//
// Clients append rows to a table's log, which is a JetStream stream. A bucket's content
// is its latest snapshot plus the batches that the log has had since, so the local files
// are only a cache. The bucket's head in the catalog names its leader and its snapshots,
// and each write of the head is checked against its revision.
//
// # Running a table host
//
// Call New and then Host.Run. The executor compacts hosted buckets through Host.Store.
//
// # Lifetimes
//
// Four types have four lifetimes, each within the one before:
//
//   - A Host (tablehost.go) lasts as long as the program runs the service.
//   - A session (session.go) lasts while the table host holds its lease.
//   - A bucket (bucket.go) lasts while the planner assigns that bucket to the session.
//   - A term (term.go) lasts for one leader epoch, from a restore to the first failure.
//
// # The way of a row
//
// A row is appended by pkg/client/write.go, which gateway.go calls for JSON requests.
// A term restores its merge tree (restore.go), applies the log to it (follow.go), uploads
// snapshots (commit.go), and then trims the log (trim.go) and publishes the changes
// (changelog.go). It answers reads (query.go) once it has shown that its tree is current
// (current.go, barrier.go).
package tablehost
