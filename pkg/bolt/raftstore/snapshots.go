package raftstore

import (
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// NotifySnapshots wraps snapshots so that each notify function, such as an auto.Store's
// AfterSnapshot, is called once for every snapshot that is stored, whether it was taken
// here or came from the leader. The functions run on raft's goroutines and must not block.
// Raft truncates its log only after they have returned.
func NotifySnapshots(snapshots raft.SnapshotStore, notify ...func()) raft.SnapshotStore {
	return &notifyingStore{SnapshotStore: snapshots, notify: notify}
}

// notifyingStore is a snapshot store that wraps each of its sinks in a notifyingSink.
type notifyingStore struct {
	raft.SnapshotStore
	notify []func()
}

func (s *notifyingStore) Create(version raft.SnapshotVersion, index, term uint64, configuration raft.Configuration,
	configurationIndex uint64, transport raft.Transport,
) (raft.SnapshotSink, error) {
	sink, err := s.SnapshotStore.Create(version, index, term, configuration, configurationIndex, transport)
	if err != nil {
		return nil, err
	}
	return &notifyingSink{SnapshotSink: sink, notify: s.notify}, nil
}

// notifyingSink calls the notify functions once its snapshot has been stored.
type notifyingSink struct {
	raft.SnapshotSink
	notify []func()
	// ended is set by the first Close or Cancel, which decides the outcome. Both a
	// state machine and raft may close a sink, and a later Close reports no error.
	ended atomic.Bool
}

func (s *notifyingSink) Close() error {
	err := s.SnapshotSink.Close()
	if !s.ended.Swap(true) && err == nil {
		for _, notify := range s.notify {
			notify()
		}
	}
	return err
}

func (s *notifyingSink) Cancel() error {
	s.ended.Store(true)
	return s.SnapshotSink.Cancel()
}
