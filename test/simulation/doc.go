// Package simulation checks that the rules of an operation hold in any order of events.
//
// It drives the real planning, granting and folding functions without I/O, inside models of
// the services in services/. A seeded random source loses, repeats, delays and reorders
// messages, and adds crashes, freezes, skewed clocks and moving leaders. At each step at most
// one operation may be active, no executor, bucket or replica group may have two jobs, each
// success must count once, and an ended record must not change. When the faults stop, the
// active operation must end.
//
// Run it from the root of the repository. A failure prints the command that replays its seed.
//
//	go -C test test ./simulation
//	go -C test test ./simulation -seeds 1000000 -timeout 0
package simulation
