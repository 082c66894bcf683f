package demo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/store"
)

// owner is a store as the process that has it open sees it.
type owner struct {
	store.Store
	// put returns once the write is durable.
	put   func(key, value []byte) error
	close func() error
}

// openPebble opens a Pebble store as its owner would, and attaches tamp to it.
func openPebble(path string) (owner, error) {
	// Pebble's own compactions are off, so that what is freed is tamp's doing.
	opts := lsm.Prepare(&pebble.Options{DisableAutomaticCompactions: true, L0StopWritesThreshold: 1000, Logger: quietLogger{}})
	db, err := pebble.Open(path, opts)
	if err != nil {
		return owner{}, err
	}
	shard, err := lsm.Attach(db, opts)
	if err != nil {
		return owner{}, errors.Join(err, db.Close())
	}
	put := func(key, value []byte) error { return db.Set(key, value, pebble.Sync) }
	return owner{Store: shard, put: put, close: db.Close}, nil
}

// openBolt opens a bbolt file through tamp, so that it can be compacted while it is open.
func openBolt(path string) (owner, error) {
	// On a busy machine one sync can outlast the default budget, and the
	// compaction would rightly give up.
	db, err := bolt.Open(path, 0o600, nil, bolt.WithPause(10*time.Second))
	if err != nil {
		return owner{}, err
	}
	put := func(key, value []byte) error {
		return db.Update(func(tx *bbolt.Tx) error { return tx.Bucket([]byte(boltBucketName)).Put(key, value) })
	}
	return owner{Store: db, put: put, close: db.Close}, nil
}

// Writes counts the writes that an open store took during its compaction.
type Writes struct {
	Acknowledged int `json:"acknowledged"`
	// Found counts those read back, with their values, after the store was closed.
	Found int           `json:"found"`
	Worst time.Duration `json:"worst_ns"`
}

// liveStore is written to for as long as it is being compacted.
type liveStore struct {
	owner
	records int
	writes  Writes
}

// write returns the key and value of the nth live write. The keys are spread among those
// of the records, both kept and deleted.
func (l *liveStore) write(n int) (key, value []byte) {
	const stride = 7919 // a prime, to reach all of the key range
	return fmt.Appendf(recordKey(n*stride%l.records), "/live/%d", n), fmt.Appendf(nil, "write number %d", n)
}

// Compact compacts the store while another goroutine writes to it.
func (l *liveStore) Compact(ctx context.Context, req store.Request) (store.Result, error) {
	compacted := make(chan struct{})
	written := make(chan error)
	go func() { written <- l.writeUntil(compacted) }()
	result, err := l.owner.Compact(ctx, req)
	close(compacted)
	return result, errors.Join(err, <-written)
}

// writeUntil makes up to one durable write each millisecond until stop is closed, and at
// least one.
func (l *liveStore) writeUntil(stop <-chan struct{}) error {
	ticker := time.NewTicker(time.Millisecond)
	defer ticker.Stop()
	for {
		start := time.Now()
		if err := l.put(l.write(l.writes.Acknowledged)); err != nil {
			return fmt.Errorf("write during the compaction: %w", err)
		}
		l.writes.Acknowledged++
		l.writes.Worst = max(l.writes.Worst, time.Since(start))
		select {
		case <-stop:
			return nil
		case <-ticker.C:
		}
	}
}

// readBack counts the acknowledged writes in the store, which is closed by now,
// and sums up everything else.
func (l *liveStore) readBack(kind Kind, path string) (Content, Writes, error) {
	writes := l.writes
	want := map[string][]byte{}
	for n := range writes.Acknowledged {
		key, value := l.write(n)
		want[string(key)] = value
	}
	rest, err := readExcept(kind, path, func(key, value []byte) bool {
		wanted, ok := want[string(key)]
		if ok && bytes.Equal(value, wanted) {
			writes.Found++
		}
		return ok
	})
	return rest, writes, err
}
