// Package planner is the service that answers requests, plans operations, and sends their
// buckets to the executors. It also runs policies and dry runs, and keeps the catalog of
// hosted tables.
//
// # Running a planner
//
// `tamp serve` runs a planner. To run one in your own process, call [Run]:
//
//	err := planner.Run(ctx, nc, planner.Config{})
//
// Connect to NATS with nats.MaxReconnects(-1), so that Run can outlast an outage. Operations
// make progress only if a tracker (services/tracker) and the executors (services/executor)
// run too. Send requests with pkg/client.
//
// Any number of planners may run, and all should have the same [Config]. The one that holds
// the planners' lease leads, and the others wait for that lease. Operations are stored in
// NATS, so the next leader continues them. Dry runs are kept only in the leader's memory.
//
// # How a request is handled
//
// The leader receives a compact request in endpoint.go. In accept.go it lists the registered
// stores that the request selects, and stores that list as the operation's plan, which never
// changes. In dispatch.go it sends each executor one bucket at a time, and reports executors
// that are lost. Once the operation's record is created, only trackers update it.
package planner
