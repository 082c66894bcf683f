// Package store defines what all of tamp's engines have in common: the request for a
// compaction, its progress, its result and its errors. It links no engine and no NATS.
//
// # Compacting a store
//
// A [Store] comes from the package of its engine: pkg/bolt for bbolt, pkg/lsm for Pebble
// and pkg/lsm/mergetree for the merge tree. All of them are used in the same way:
//
//	estimate, err := s.Estimate(ctx, store.Request{}) // This writes nothing.
//	result, err := s.Compact(ctx, store.Request{Verify: true})
//
// The zero [Request] gives back the space of dead data at full speed. Its [Mode] can ask
// for the fastest reads instead, or for another [Layout]. A compaction never changes the
// store's content, however it ends. If there is too little to gain, it succeeds without
// rewriting anything, and Result.Skipped says why.
//
// Requests, progress and results share no mutable memory with the caller.
//
// # Handling errors
//
// Every error has a [Code], which [CodeOf] returns. A Code is an error itself, so
// errors.Is(err, store.CodeLocked) tests for one that was given to [Errorf]. Some errors
// also carry a [Remedy], which describes the way out as data, so that a program can word
// it for its own users.
//
// # Adding an engine
//
// Implement [Store], and [Inspector] if the store can describe itself. Begin each call
// with [Request.Normalize], and make errors with [Errorf].
package store
