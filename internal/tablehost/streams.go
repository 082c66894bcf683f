package tablehost

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/streams"
)

// tableStreams is what the terms of one table share to reach its streams. Nobody may call Info on
// these handles, because that changes them without a lock.
type tableStreams struct {
	log, changelog jetstream.Stream
	// changes publishes small parts of several buckets' changelogs together.
	changes *kv.Group
}

// streamsOf returns the streams of a table, and opens them for its first term.
func (s *session) streamsOf(ctx context.Context, table messages.TableID) (*tableStreams, error) {
	s.mu.Lock()
	known := s.streams[table]
	s.mu.Unlock()
	if known != nil {
		return known, nil
	}
	log, err := s.openStream(ctx, streams.Log(table))
	if err != nil {
		return nil, err
	}
	changelog, err := s.openStream(ctx, streams.Changelog(table))
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.streams[table] == nil {
		s.streams[table] = &tableStreams{log: log, changelog: changelog, changes: kv.NewGroup(s.clusterState.Conn())}
	}
	return s.streams[table], nil
}

// openStream returns a new handle on a stream, with its present configuration and state.
func (s *session) openStream(ctx context.Context, name string) (jetstream.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stream, err := kv.OpenStream(ctx, s.clusterState.JS, name)
	if err != nil {
		return nil, fmt.Errorf("open stream %s: %w", name, err)
	}
	return stream, nil
}
