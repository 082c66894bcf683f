package auto_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/pkg/auto"
	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/store"
)

// drainedQueue opens a file that once held a thousand jobs, and now holds the last one.
func drainedQueue() (db *bolt.DB, remove func()) {
	dir, err := os.MkdirTemp("", "example")
	check(err)
	db, err = bolt.Open(filepath.Join(dir, "queue.db"), 0o600, nil, bolt.WithPause(time.Second))
	check(err)
	check(db.Update(func(tx *bbolt.Tx) error {
		jobs, err := tx.CreateBucket([]byte("jobs"))
		for i := 0; i < 1000 && err == nil; i++ {
			err = jobs.Put(fmt.Appendf(nil, "%04d", i), make([]byte, 1000))
		}
		return err
	}))
	check(db.Update(func(tx *bbolt.Tx) (err error) {
		for i := 0; i < 999 && err == nil; i++ {
			err = tx.Bucket([]byte("jobs")).Delete(fmt.Appendf(nil, "%04d", i))
		}
		return err
	}))
	return db, func() {
		check(db.Close())
		check(os.RemoveAll(dir))
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Run compacts the store in the background once enough of it is garbage.
func Example() {
	db, remove := drainedQueue()
	defer remove()

	gate := auto.Gate{MinRatio: 2, CoolDown: time.Hour}
	compactor, err := auto.New(db, auto.Config{Check: 10 * time.Millisecond, Gate: &gate})
	check(err)
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- compactor.Run(ctx) }()

	// A real program does its own work here. This one waits for the file to shrink.
	for {
		estimate, err := compactor.Estimate(ctx, store.Request{})
		check(err)
		if estimate.Before < 100_000 {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	fmt.Println("the file has shrunk")

	stop()
	check(<-stopped)
	// Output: the file has shrunk
}

// Compact runs at once, although this store is far too small for the default gate.
func ExampleStore_Compact() {
	db, remove := drainedQueue()
	defer remove()

	compactor, err := auto.New(db, auto.Config{})
	check(err)
	result, err := compactor.Compact(context.Background(), store.Request{})
	check(err)
	fmt.Println("freed over nine tenths:", result.After < result.Before/10)
	// Output: freed over nine tenths: true
}

// Decide needs no store, so a gate can be tried on any figures.
func ExampleGate_Decide() {
	estimate := store.Estimate{Before: 300 << 20, Live: 200 << 20, Freed: 100 << 20}
	gate := auto.DefaultGate()

	decision := gate.Decide(auto.TriggerThreshold, estimate, auto.Never)
	fmt.Printf("%s: %s\n", decision.Reason, decision.Detail)
	decision = gate.Decide(auto.TriggerPeriod, estimate, auto.Never)
	fmt.Println("the period is declined:", decision.Declined())
	// Output:
	// min_ratio: the store is 1.50 times its live size, less than the minimum of 2
	// the period is declined: false
}

// The veto keeps a node from compacting while it leads its cluster.
func ExampleConfig_veto() {
	db, remove := drainedQueue()
	defer remove()

	var leading atomic.Bool
	leading.Store(true)
	compactor, err := auto.New(db, auto.Config{
		Check: 10 * time.Millisecond,
		Veto: func(context.Context, auto.Trigger) error {
			if leading.Load() {
				return errors.New("this node is the leader")
			}
			return nil
		},
	})
	check(err)
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- compactor.Run(ctx) }()

	for compactor.State().LastDecline == nil {
		time.Sleep(10 * time.Millisecond)
	}
	declined := compactor.State().LastDecline
	fmt.Printf("%s: %s\n", declined.Reason, declined.Detail)

	stop()
	check(<-stopped)
	// Output: veto: this node is the leader
}

// A POST with wait=true compacts the store, and answers with the result.
func ExampleStore_Handler() {
	db, remove := drainedQueue()
	defer remove()

	compactor, err := auto.New(db, auto.Config{Name: "queue"})
	check(err)
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- compactor.Run(ctx) }()
	// The handler starts compactions only while Run is running.
	for !compactor.State().Active {
		time.Sleep(time.Millisecond)
	}

	mux := http.NewServeMux()
	mux.Handle("/compaction", compactor.Handler())
	server := httptest.NewServer(mux)
	defer server.Close()

	response, err := server.Client().Post(server.URL+"/compaction?wait=true", "", nil)
	check(err)
	var result store.Result
	check(json.NewDecoder(response.Body).Decode(&result))
	check(response.Body.Close())
	fmt.Println(response.Status)
	fmt.Println("freed over nine tenths:", result.After < result.Before/10)

	stop()
	check(<-stopped)
	// Output:
	// 200 OK
	// freed over nine tenths: true
}

// The days name the start of the window, so this one ends on Saturday and Sunday mornings.
func ExampleParseWindow() {
	window, err := auto.ParseWindow("Fri-Sat 22:00-04:00")
	check(err)
	fmt.Println(window)
	// Output: Fri,Sat 22:00-04:00 UTC
}
