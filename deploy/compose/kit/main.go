//go:build unix

// Kit does what a shell and curl would, in an image that has neither.
//
//	kit seed DIR PROGRAM [ARG...]   make sample stores unless DIR exists, then run PROGRAM
//	kit digest DIR                  print each sample's content, as its own library reads it
//	kit table                       make the sample table, and fill it if it is empty
//	kit healthy nats|planner|tracker|executor
package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
)

const sampleRecords = 4000

var samples = []struct {
	name string
	kind demo.Kind
}{{"orders-1", demo.Pebble}, {"orders-2", demo.PebbleV1}, {"carts-1.db", demo.Bolt}, {"carts-2.db", demo.Bolt}}

func main() {
	var err error
	switch args := os.Args[1:]; {
	case len(args) >= 3 && args[0] == "seed":
		if err = seedStores(args[1]); err == nil {
			err = syscall.Exec(args[2], args[2:], os.Environ())
		}
	case len(args) == 2 && args[0] == "digest":
		err = printDigests(args[1])
	case len(args) == 1 && args[0] == "table":
		err = createSampleTable()
	case len(args) == 2 && args[0] == "healthy":
		err = checkHealth(args[1])
	default:
		err = errors.New("use: seed DIR PROGRAM [ARG...], digest DIR, table, or healthy ROLE")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "kit:", err)
		os.Exit(1)
	}
}

// seedStores makes the sample stores in dir, unless dir exists. It builds them beside dir
// and then renames, so that a kill leaves no half-made store.
func seedStores(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	unfinished := dir + ".unfinished"
	if err := errors.Join(os.RemoveAll(unfinished), os.MkdirAll(unfinished, 0o700)); err != nil {
		return err
	}
	for _, sample := range samples {
		if err := demo.Bloat(context.Background(), sample.kind, filepath.Join(unfinished, sample.name), sampleRecords); err != nil {
			return err
		}
	}
	return os.Rename(unfinished, dir)
}

// printDigests prints a digest of the content of each sample store in dir.
func printDigests(dir string) error {
	for _, sample := range samples {
		content, err := demo.Read(sample.kind, filepath.Join(dir, sample.name))
		if err != nil {
			return err
		}
		fmt.Println(sample.name, content)
	}
	return nil
}

// createSampleTable creates the sample table, and fills it if it is empty. It leaves
// existing rows alone, because they may be the user's.
func createSampleTable() error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	nc, err := nats.Connect(os.Getenv("NATS_URL"))
	if err != nil {
		return err
	}
	defer nc.Close()
	c, err := client.New(nc)
	if err != nil {
		return err
	}
	menu, err := demo.CreateMenu(ctx, c)
	if err != nil {
		return err
	}
	// A first row, or an error, means that the table must not be filled.
	for _, err := range menu.Scan(ctx, client.ScanOptions{}) {
		return err
	}
	return demo.FillMenu(ctx, menu)
}

// checkHealth returns nil if the service in this container is up. For a tamp service, that
// means that the cluster's status lists it.
func checkHealth(role string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 8*time.Second)
	defer cancel()
	if role == "nats" {
		return checkNATSHealth(ctx)
	}
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	nc, err := nats.Connect(os.Getenv("NATS_URL"))
	if err != nil {
		return err
	}
	defer nc.Close()
	c, err := client.New(nc)
	if err != nil {
		return err
	}
	status, err := c.Status(ctx)
	listed := slices.ContainsFunc(status.Services, func(s messages.ServiceStatus) bool { return s.Host == host && string(s.Role) == role }) ||
		slices.ContainsFunc(status.Executors, func(e messages.ExecutorStatus) bool { return e.Host == host && e.Up })
	if err == nil && !listed {
		err = fmt.Errorf("the cluster knows no %s on %s", role, host)
	}
	return err
}

// checkNATSHealth asks the monitoring port of this container's NATS server.
func checkNATSHealth(ctx context.Context) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://127.0.0.1:8222/healthz", nil)
	if err != nil {
		return err
	}
	reply, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	if reply.StatusCode != http.StatusOK {
		err = errors.New(reply.Status)
	}
	return errors.Join(err, reply.Body.Close())
}
