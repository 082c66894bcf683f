// Package state reads and writes what the services keep in NATS. It decides which key or object
// holds what, in which format, and under which checks it is written.
//
//	TAMP_OPS      op.<id>                the record (JSON)
//	              result.<id>.<n>        results that have left the record
//	              active                 the id of the active operation
//	              policy.<name>          a policy and its last runs (JSON)
//	              coordinator            the coordinator epoch
//	TAMP_CLUSTER  lease.planner          the leading planner
//	              lease.executor.<name>  an executor that is up
//	              lease.host.<name>      an executor that hosts tables
//	              service.<role>.<id>    a planner or tracker that is up
//	              inventory.<name>       where an executor's list of stores is
//	TAMP_OBJECTS  plan.<id>, inventory.<name>.<random>
package state

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/blob"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/streams"
)

// formatVersion is the version of every msgpack value and object that this package stores.
const formatVersion = 1

// requestTimeout bounds one JetStream request that the caller will repeat.
const requestTimeout = 2 * time.Second

// PlannerLease is the key that planners compete for.
const PlannerLease = "lease.planner"

// ExecutorLease is the key that an executor holds while it is up.
func ExecutorLease(name string) string { return "lease.executor." + text.Token(name) }

// HostLease is the key that an executor holds while it hosts tables.
func HostLease(name string) string { return "lease.host." + text.Token(name) }

// HostLeases matches every HostLease.
const HostLeases = "lease.host.*"

// ServiceLease is the key that a planner or tracker holds while it is up.
func ServiceLease(role messages.Role, id string) string {
	return "service." + string(role) + "." + text.Token(id)
}

// State returns access to the cluster's stored state. It is safe for concurrent use.
type State struct {
	JS      jetstream.JetStream
	Cluster *lease.Bucket

	ops     *kv.Bucket
	events  jetstream.Stream
	objects blob.Store
}

// Open returns the state in streams that streams.Apply has created.
func Open(ctx context.Context, js jetstream.JetStream) (*State, error) {
	s := &State{JS: js, Cluster: &lease.Bucket{}, objects: blob.NATS(js, streams.Objects)}
	var err error
	if s.ops, err = kv.Open(ctx, js, streams.Ops); err != nil {
		return nil, err
	}
	if s.Cluster.Bucket, err = kv.Open(ctx, js, streams.Cluster); err != nil {
		return nil, err
	}
	if s.events, err = kv.OpenStream(ctx, js, streams.Events); err != nil {
		return nil, err
	}
	return s, nil
}

// Conn is the connection to NATS.
func (s *State) Conn() *nats.Conn { return s.JS.Conn() }

// read decodes a key's msgpack value. It returns nil for an absent key.
func read[T any](ctx context.Context, kvBucket *kv.Bucket, key string) (*T, uint64, error) {
	entry, err := kvBucket.Get(ctx, key)
	if err != nil || entry.Value == nil {
		return nil, entry.Revision, err
	}
	value, err := codec.Unseal[T](formatVersion, entry.Value)
	if err != nil {
		return nil, entry.Revision, fmt.Errorf("read %s: %w", key, err)
	}
	return &value, entry.Revision, nil
}

// update writes a key's msgpack value if the key is still at revision.
func update[T any](ctx context.Context, kvBucket *kv.Bucket, key string, value T, revision uint64) (uint64, error) {
	data, err := codec.Seal(formatVersion, value)
	if err != nil {
		return 0, err
	}
	return kvBucket.Commit(ctx, kv.Update(key, data, revision))
}
