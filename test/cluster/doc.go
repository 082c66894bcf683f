// Package cluster checks the planner, the tracker, the executor and the table host together.
//
// The tests run the real services in one process, against real NATS servers, and most run on
// both one node and three. Each service has a network link of its own, which a test can
// freeze or cut. They show that an operation runs each bucket within its limits and counts
// each result once through such faults, and that a hosted table loses no acknowledged row.
//
// Operations mostly run on the scripted stores of rig_test.go. The tests of hosted tables, in
// the files named tables_*, use real merge trees and the helpers of tables_rig_test.go.
//
// Run all of them, or some, from the root of the repository:
//
//	go -C test test ./cluster
//	go -C test test ./cluster -run TestFailureStops
package cluster
