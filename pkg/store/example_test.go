package store_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/tamp/tamp/pkg/store"
)

func ExampleRequest_Normalize() {
	request, err := store.Request{}.Normalize()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(request.Mode)

	_, err = store.Request{MinGarbage: 30}.Normalize()
	fmt.Println(err)
	// Output:
	// reclaim
	// minimum garbage 30 is not a share from 0 to 1
}

func ExampleLayout() {
	layout := store.Layout{Compression: store.Zstd, BloomBits: 10, BlockSize: 32 << 10}
	fmt.Println(layout)
	// Output: zstd, 10-bit bloom filter, 32 KiB blocks
}

// An error keeps its code when it is wrapped.
func ExampleCodeOf() {
	err := fmt.Errorf("compact orders.db: %w", &store.NoSpaceError{Need: 5e9, Free: 2e9})
	fmt.Println(store.CodeOf(err))
	fmt.Println(errors.Is(err, store.CodeNoSpace))
	// Output:
	// no_space
	// true
}

// A program words a remedy for its own users.
func ExampleRemedyOf() {
	err := store.Errorf(store.CodeLocked, "orders.db is open in another process")
	err = store.WithRemedy(err, store.Remedy{Kind: store.RemedyStopOwner})

	if store.RemedyOf(err).Kind == store.RemedyStopOwner {
		fmt.Printf("%v; stop the shop service first\n", err)
	}
	// Output: orders.db is open in another process; stop the shop service first
}
