// Command tamp gives back disk space and read speed in Pebble and bbolt stores.
package main

import (
	"os"

	"github.com/tamp/tamp/internal/app/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
