package node

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/blob"
	"github.com/tamp/tamp/internal/tablehost"
	"github.com/tamp/tamp/pkg/messages"
)

// Hosting says how a served executor hosts tables.
type Hosting struct {
	// Off is set if the executor hosts no tables.
	Off bool
	// Snapshots is nil if snapshots are kept in NATS.
	Snapshots blob.Store
	// Memory is the bytes for all hosted buckets together. Zero means the default.
	Memory int64
}

// StartTableHost starts the table host of the executor id, with its files under data. Call it
// before the executor is made.
func (n *Node) StartTableHost(id, data string, h Hosting) error {
	if h.Snapshots != nil {
		ctx, cancel := context.WithTimeout(n.ctx, 15*time.Second)
		defer cancel()
		if err := blob.Check(ctx, h.Snapshots); err != nil {
			return fmt.Errorf("cannot use --snapshots %s: %w", h.Snapshots, err)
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
		Name: id, Dir: dir, Snapshots: h.Snapshots, Memory: h.Memory, Lease: n.config.Lease,
		Streams: n.config.Streams, Logger: n.log, TracerProvider: n.config.Tracing.Provider(string(messages.Executor)),
	})
	if err == nil {
		n.start(messages.Executor, tables.Run)
		n.tables = tables
	}
	return err
}
