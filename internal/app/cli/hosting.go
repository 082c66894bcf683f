package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/blob"
	"github.com/tamp/tamp/internal/blob/s3"
	"github.com/tamp/tamp/internal/tablehost"
	"github.com/tamp/tamp/pkg/messages"
)

// hosting says how a served executor hosts tables.
type hosting struct {
	off       bool
	snapshots blob.Store
	memory    int64
}

func hostingFlags(flags *pflag.FlagSet, h *hosting) {
	flags.BoolVar(&h.off, "no-tables", false, "host no buckets of tables")
	parsedFlag(flags, &h.snapshots, "snapshots", "WHERE", parseSnapshotStore,
		"where tables' snapshots go, the same for all executors: nats, a shared directory, or s3://BUCKET/PREFIX (default nats)")
	parsedFlag(flags, &h.memory, "table-memory", "SIZE", func(text string) (int64, error) {
		bytes, err := parseSize(text)
		if err == nil && bytes < tablehost.MinMemory {
			err = errors.New("give at least 16MiB")
		}
		return bytes, err
	}, "memory for all hosted buckets together (default 512MiB)")
}

func parseSnapshotStore(where string) (blob.Store, error) {
	switch {
	case strings.EqualFold(where, "nats"):
		return nil, nil
	case strings.Contains(where, "://"):
		return s3.Open(where)
	}
	// It is never made here: a share that is not mounted must not pass for an empty one.
	if info, err := os.Stat(where); err != nil || !info.IsDir() {
		return nil, errors.New("there is no such directory; make or mount it, or give nats or s3://BUCKET/PREFIX")
	}
	path, err := filepath.Abs(where)
	return blob.Dir(path), err
}

// startHost runs the part of an executor that hosts tables, with its files under data.
func (n *node) startHost(id, data string, h hosting) error {
	if h.snapshots != nil {
		ctx, cancel := context.WithTimeout(n.ctx, 15*time.Second)
		defer cancel()
		if err := blob.Check(ctx, h.snapshots); err != nil {
			return fmt.Errorf("cannot use --snapshots %s: %w", h.snapshots, err)
		}
	}
	dir := filepath.Join(data, "tables", text.Token(id))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("%w; give --data a directory that you can write to, or --no-tables", err)
	}
	nc, err := n.connect("tables")
	if err != nil {
		return err
	}
	tables, err := tablehost.New(nc, tablehost.Config{
		Name: id, Dir: dir, Snapshots: h.snapshots, Memory: h.memory, Lease: n.lease,
		Streams: n.streams, Logger: n.log, TracerProvider: n.app.tracing.Provider(string(messages.Executor)),
	})
	if err == nil {
		n.start(messages.Executor, tables.Run)
		n.tables = tables
	}
	return err
}
