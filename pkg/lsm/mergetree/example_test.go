package mergetree_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tamp/tamp/pkg/lsm/mergetree"
	"github.com/tamp/tamp/pkg/row"
)

func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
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
