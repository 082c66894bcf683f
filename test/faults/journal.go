//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/pkg/lsm/mergetree"
	"github.com/tamp/tamp/pkg/row"
)

// journal is a store whose whole content follows from the number of steps written to it.
type journal interface {
	// apply sets keys durably and all at once. An empty value deletes.
	apply(changes map[string]string) error
	read() (map[string]string, error)
}

// churnPeriod is the number of steps after which a step changes the same keys again.
const churnPeriod = 100

func stepKey(step int64) string { return fmt.Sprintf("step/%09d", step) }

// changesOf returns the changes of one step. A step adds one key that is never deleted,
// and sets or deletes 20 of 2,000 other keys, which makes garbage.
func changesOf(step int64) map[string]string {
	changes := map[string]string{stepKey(step): "x"}
	for i := range int64(20) {
		key := fmt.Sprint("churn/", (step*20+i)%(20*churnPeriod))
		changes[key] = ""
		if step/churnPeriod%2 == 0 || i == 0 {
			changes[key] = fmt.Sprintf("%0200x", uint64(step+i)*0x9e3779b97f4a7c15)
		}
	}
	return changes
}

// verifyJournal returns a journal's last step, and the number of keys that differ from
// what the steps up to that one should have left.
func verifyJournal(j journal) (last, wrong int64, err error) {
	got, err := j.read()
	for key := range got {
		var step int64
		if strings.HasPrefix(key, "step/") {
			_, _ = fmt.Sscanf(key, "step/%d", &step)
		}
		last = max(last, step)
	}
	want := map[string]string{}
	for step := int64(1); step <= last; step++ {
		want[stepKey(step)] = "x"
		// Later steps have overwritten all other changes of the earlier ones.
		if step > last-churnPeriod {
			maps.Copy(want, changesOf(step))
		}
	}
	for key, value := range want {
		if got[key] != value {
			wrong++
		}
		delete(got, key)
	}
	return last, wrong + int64(len(got)), err
}

type pebbleJournal struct{ *pebble.DB }

func (j pebbleJournal) apply(changes map[string]string) (err error) {
	batch := j.NewBatch()
	for key, value := range changes {
		if value == "" {
			err = errors.Join(err, batch.Delete([]byte(key), nil))
		} else {
			err = errors.Join(err, batch.Set([]byte(key), []byte(value), nil))
		}
	}
	return errors.Join(err, batch.Commit(pebble.Sync))
}

func (j pebbleJournal) read() (map[string]string, error) {
	all := map[string]string{}
	iter, err := j.NewIter(nil)
	if err != nil {
		return nil, err
	}
	for iter.First(); iter.Valid(); iter.Next() {
		all[string(iter.Key())] = string(iter.Value())
	}
	return all, iter.Close()
}

type boltJournal struct {
	file interface {
		View(func(*bbolt.Tx) error) error
		Update(func(*bbolt.Tx) error) error
	}
}

var journalBucket = []byte("journal")

func (j boltJournal) apply(changes map[string]string) error {
	return j.file.Update(func(tx *bbolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists(journalBucket)
		for key, value := range changes {
			if err == nil && value == "" {
				err = bucket.Delete([]byte(key))
			} else if err == nil {
				err = bucket.Put([]byte(key), []byte(value))
			}
		}
		return err
	})
}

func (j boltJournal) read() (map[string]string, error) {
	all := map[string]string{}
	return all, j.file.View(func(tx *bbolt.Tx) error {
		if tx.Bucket(journalBucket) == nil {
			return nil
		}
		return tx.Bucket(journalBucket).ForEach(func(key, value []byte) error {
			all[string(key)] = string(value)
			return nil
		})
	})
}

type treeJournal struct{ *mergetree.Tree }

func (j treeJournal) apply(changes map[string]string) error {
	var rows []row.Row
	for key, value := range changes {
		r := row.Row{Key: []byte(key), Value: []byte(value)}
		if value == "" {
			r.Kind = row.Delete
		}
		rows = append(rows, r)
	}
	ctx := context.Background()
	if err := j.Writer().Write(ctx, rows...); err != nil {
		return err
	}
	_, err := j.Writer().Commit(ctx, 1)
	return err
}

func (j treeJournal) read() (map[string]string, error) {
	all := map[string]string{}
	for r, err := range j.Scan(context.Background(), nil, nil) {
		if err != nil {
			return nil, err
		}
		all[string(r.Key)] = string(r.Value)
	}
	return all, nil
}
