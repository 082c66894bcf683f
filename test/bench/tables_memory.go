package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tamp/tamp/internal/app/node"
	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/tablehost"
)

// serveAllLoad is the rows that one `tamp serve all` is given, in writes of rowsPerWrite rows.
type serveAllLoad struct {
	// hosting is unset if it runs under --no-tables, and another process hosts the table.
	hosting               bool
	writes, size, buckets int
}

// serveAllMemory measures the memory of `tamp serve all`, for each load and for ten times as many rows.
func serveAllMemory(ctx context.Context, b *bench) error {
	const bound = node.NATSMemory + tablehost.DefaultMemory
	for _, load := range []serveAllLoad{
		{hosting: false, writes: 200, size: 1000, buckets: 4},
		{hosting: true, writes: 200, size: 1000, buckets: 4},
		{hosting: true, writes: 1000, size: 30, buckets: 4},
	} {
		small, errSmall := load.peakMemory(ctx, b)
		rows := load.writes * rowsPerWrite
		load.writes *= 10
		large, errLarge := load.peakMemory(ctx, b)
		if err := errors.Join(errSmall, errLarge); err != nil {
			return err
		}
		work := fmt.Sprintf("%s rows of %d bytes, and ten times as many", humanize.Comma(int64(rows)), load.size)
		if !load.hosting {
			work += ", under --no-tables"
		}
		b.report(work, humanize.IBytes(small)+" and "+humanize.IBytes(large), humanize.IBytes(bound), max(small, large) <= bound)
	}
	return nil
}

// peakMemory starts `tamp serve all` and writes, commits and scans the rows.
func (l serveAllLoad) peakMemory(ctx context.Context, b *bench) (uint64, error) {
	dir, err := os.MkdirTemp(b.dir, "all-")
	if err != nil {
		return 0, err
	}
	h := &hostedTable{cluster: &cluster{ctx: ctx, tamp: b.tamp}}
	defer func() {
		h.cleanUp()
		_ = os.RemoveAll(dir) // The benchmark's directory is removed later anyway.
	}()
	process, err := h.startAll("--data", filepath.Join(dir, "all"), fmt.Sprint("--no-tables=", !l.hosting))
	if err != nil {
		return 0, err
	}
	if !l.hosting {
		if _, err := h.start("executor", "--server", h.url, "--id", "host", "--data", filepath.Join(dir, "host")); err != nil {
			return 0, err
		}
	}
	if err := h.createTable(tableSetup{buckets: l.buckets}); err != nil {
		return 0, err
	}
	peak := watchMemory(process.Pid)
	_, err = runFourAtATime(l.writes, func(i int) error {
		_, err := h.table.Write(ctx, tableRows(i, l.size)...)
		return err
	})
	if err == nil {
		err = errors.Join(h.commit(""), wantRows(ctx, h.table, l.writes*rowsPerWrite))
	}
	return uint64(peak()), err
}

// startAll starts `tamp serve all` on a free port, and connects to it.
func (h *hostedTable) startAll(flags ...string) (*os.Process, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	h.url = free.Addr().String()
	if err := free.Close(); err != nil {
		return nil, err
	}
	cmd, err := h.start(append([]string{"all", "--listen", h.url}, flags...)...)
	if err != nil {
		return nil, err
	}
	for start := time.Now(); ; {
		if err := h.openClients(); err == nil || time.Since(start) > time.Minute {
			return cmd.Process, err
		}
		if err := wait.Sleep(h.ctx, 100*time.Millisecond); err != nil {
			return nil, err
		}
	}
}
