// Package streams declares the JetStream streams, KV buckets and object stores of a tamp
// cluster. It also names the two streams of a hosted table.
//
// Each service calls [Apply] when it starts, so most programs need only [Options], which the
// Config of every service takes. Call Apply yourself to create the streams before any service
// runs, or to raise their number of replicas:
//
//	err := streams.Apply(ctx, js, streams.Options{Replicas: 3})
//
// Apply keeps the settings that tamp does not depend on, such as a stream's placement and
// max_bytes, so an operator may change those.
//
// [Work] and [Events] are the names of streams. JetStream keeps a KV bucket such as [Ops] in a
// stream whose name has the prefix "KV_", and an object store such as [Objects] in one with
// the prefix "OBJ_". The planner creates a hosted table's [Log] and [Changelog] with the table.
package streams
