// Package tracker is the service that keeps each operation's record up to date.
//
// Executors and the planner publish events, such as a claim of a bucket, a result or a
// cancellation. The tracker reads them in order and folds them into the record, which means
// that it computes the next record from the previous one and the new events. That is how
// claims are granted and operations end. While no tracker is up, no new job starts, and the
// events wait in their stream.
//
// # Running a tracker
//
// `tamp serve` runs a tracker. To run one in your own process, call [Run]:
//
//	err := tracker.Run(ctx, nc, tracker.Config{})
//
// Connect to NATS with nats.MaxReconnects(-1), so that Run can outlast an outage.
//
// Any number of trackers may run, and they need no leader. Each write is checked against the
// record's revision, so a tracker that is out of date or was frozen changes nothing.
package tracker
