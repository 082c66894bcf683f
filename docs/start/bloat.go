//go:build ignore

// Bloat creates a directory with a Pebble store and a bbolt file that are mostly garbage.
// The tutorial compacts them.
package main

import (
	"context"
	"log"
	"os"
	"path/filepath"

	"github.com/tamp/tamp/internal/app/demo"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: go run docs/start/bloat.go NEW-DIRECTORY")
	}
	dir := os.Args[1]
	// Mkdir fails if the directory exists, so this program never writes into a real store.
	if err := os.Mkdir(dir, 0o750); err != nil {
		log.Fatal(err)
	}
	const keys = 20_000
	for name, kind := range map[string]demo.Kind{"orders": demo.Pebble, "users.db": demo.Bolt} {
		if err := demo.Bloat(context.Background(), kind, filepath.Join(dir, name), keys); err != nil {
			log.Fatal(err)
		}
	}
}
