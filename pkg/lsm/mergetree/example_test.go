package mergetree_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tamp/tamp/pkg/lsm/mergetree"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

// check stands for the error handling of a real program.
func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// The producer lookup turns two writes of one key into an insert and an update.
func Example() {
	ctx := context.Background()
	tree, err := mergetree.Open("prices", mergetree.Config{
		Options: map[string]string{"changelog-producer": "lookup"},
		FS:      vfs.NewMem(), // leave this out for the disk
	})
	check(err)
	defer func() { check(tree.Close()) }()

	for i, price := range []string{"3", "4"} {
		check(tree.Writer().Write(ctx, row.Row{Key: []byte("tea"), Value: []byte(price)}))
		_, err = tree.Writer().Commit(ctx, int64(i+1))
		check(err)
	}

	commit, err := tree.Committed()
	check(err)
	defer commit.Close()
	for change, err := range commit.Changelog(ctx, 0) {
		check(err)
		fmt.Printf("%s %s %s\n", change.Kind, change.Key, change.Value)
	}
	// Output:
	// +I tea 3
	// -U tea 3
	// +U tea 4
}

// A scan gives the rows in key order, with the writes that are not yet committed.
func ExampleTree_Scan() {
	ctx := context.Background()
	tree, err := mergetree.Open("prices", mergetree.Config{FS: vfs.NewMem()})
	check(err)
	defer func() { check(tree.Close()) }()

	check(tree.Writer().Write(ctx,
		row.Row{Key: []byte("tea"), Value: []byte("3")},
		row.Row{Key: []byte("milk"), Value: []byte("2")},
		row.Row{Key: []byte("coffee"), Value: []byte("4")},
		row.Row{Kind: row.Delete, Key: []byte("milk")},
	))
	for each, err := range tree.Scan(ctx, nil, nil) {
		check(err)
		fmt.Printf("%s %s\n", each.Key, each.Value)
	}
	// Output:
	// coffee 4
	// tea 3
}

// Optimize merges all files into one sorted run.
func ExampleTree_Compact() {
	ctx := context.Background()
	tree, err := mergetree.Open("prices", mergetree.Config{FS: vfs.NewMem()})
	check(err)
	defer func() { check(tree.Close()) }()

	for _, price := range []string{"3", "4"} {
		check(tree.Writer().Write(ctx, row.Row{Key: []byte("tea"), Value: []byte(price)}))
		check(tree.Writer().Flush(ctx))
	}
	result, err := tree.Compact(ctx, store.Request{Mode: store.Optimize, Verify: true})
	check(err)
	price, _, err := tree.Get([]byte("tea"))
	check(err)
	fmt.Printf("freed space: %t, tea: %s\n", result.Freed() > 0, price)
	// Output: freed space: true, tea: 4
}

// After a restart, the snapshot says where to resume in the log that the rows came from.
func ExampleWriter_WriteAt() {
	ctx := context.Background()
	config := mergetree.Config{FS: vfs.NewMem()}
	tree, err := mergetree.Open("prices", config)
	check(err)
	check(tree.Writer().WriteAt(ctx, 41, row.Row{Key: []byte("tea"), Value: []byte("3")}))
	_, err = tree.Writer().Commit(ctx, 1)
	check(err)
	// This write is never committed, so Close drops it.
	check(tree.Writer().WriteAt(ctx, 42, row.Row{Key: []byte("tea"), Value: []byte("4")}))
	check(tree.Close())

	tree, err = mergetree.Open("prices", config)
	check(err)
	defer func() { check(tree.Close()) }()
	commit, err := tree.Committed()
	check(err)
	defer commit.Close()
	fmt.Println("resume after position", commit.Snapshot.Position())
	// Output: resume after position 41
}
