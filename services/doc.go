// Package services holds the tests that run the planner, the tracker, the
// executor and the client together, on one NATS server and on three.
package services
