package natsserver

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

const (
	probeInterval = time.Second
	// probeSize is what the disk must take for the server to count as working.
	probeSize = 16 << 10
	// restartRoom is what the disk must take before a restart. It is larger than probeSize,
	// so that a disk that stays nearly full does not cause one restart after another.
	restartRoom = 4 << 20
)

// diskWatch restarts the server once its disk takes writes again. NATS keeps the first write
// error of a stream, and refuses every later write until it restarts. It acknowledges only what
// it has synced, so the restart loses no acknowledged write.
type diskWatch struct {
	server  *Server
	opts    *server.Options
	log     *slog.Logger
	failure firstError
	cancel  context.CancelFunc
	done    chan struct{}
}

// watchDisk starts to watch the disk of s, which it restarts with opts.
func watchDisk(s *Server, opts *server.Options, log *slog.Logger) *diskWatch {
	ctx, cancel := context.WithCancel(context.Background())
	w := &diskWatch{server: s, opts: opts, log: log, cancel: cancel, done: make(chan struct{})}
	go w.run(ctx)
	return w
}

func (w *diskWatch) stop() {
	w.cancel()
	<-w.done
}

func (w *diskWatch) run(ctx context.Context) {
	defer close(w.done)
	for wait.Sleep(ctx, probeInterval) == nil {
		err := cmp.Or(w.server.running.Load().logger.failedWrite.load(), probe(w.opts.StoreDir, probeSize))
		if err == nil {
			continue
		}
		failure := explainWriteFailure(w.opts.StoreDir, err)
		w.failure.set(failure)
		w.log.Error("NATS cannot store anything, and restarts by itself when it can", "error", failure)
		if w.awaitRoom(ctx, failure) != nil || w.restart(ctx) != nil {
			return
		}
		w.failure.clear()
		w.log.Info("the disk takes writes again, and NATS has restarted")
	}
}

// awaitRoom waits until the disk has room for a restart. Meanwhile it tells clients that ask
// about the failure, so that they name the disk and not the services that it has stopped.
func (w *diskWatch) awaitRoom(ctx context.Context, failure error) error {
	// Clients only give a less exact error if nothing answers them.
	if nc, err := w.server.Connect("disk"); err == nil {
		defer nc.Close()
		answer, _ := json.Marshal(messages.Error{Code: store.CodeOf(failure), Message: failure.Error()})
		_, _ = nc.Subscribe(service.DiskFailureSubject, func(msg *nats.Msg) { _ = msg.Respond(answer) })
	}
	for probe(w.opts.StoreDir, restartRoom) != nil {
		if err := wait.Sleep(ctx, probeInterval); err != nil {
			return err
		}
	}
	return nil
}

// restart stops NATS, and tries to start it until that works or ctx ends.
func (w *diskWatch) restart(ctx context.Context) error {
	w.server.shutDown()
	backoff := wait.Backoff{First: probeInterval, Max: 10 * probeInterval}
	for {
		err := probe(w.opts.StoreDir, probeSize)
		if err == nil {
			err = w.server.start(w.opts.Clone(), w.log)
		}
		if err == nil {
			return nil
		}
		w.log.Error("cannot restart NATS; trying again", "error", err)
		if err := backoff.Sleep(ctx); err != nil {
			return err
		}
	}
}

// probe writes a file of the given size in dir, and removes it. Unlike the disk's figure for
// its free space, a write also meets quotas and a lack of inodes.
func probe(dir string, size int) error {
	path := filepath.Join(dir, "probe")
	// Random bytes need their space on a file system that compresses, too.
	content := make([]byte, size)
	_, _ = rand.Read(content) // It never fails.
	err := os.WriteFile(path, content, 0o600)
	_ = os.Remove(path) // The next probe overwrites a file that stays.
	return err
}

func explainWriteFailure(dir string, err error) error {
	if failed, ok := errors.AsType[*os.PathError](err); ok {
		err = failed.Err
	}
	if store.CodeOf(err) == store.CodeNoSpace {
		return store.Errorf(store.CodeNoSpace, "the disk of tamp's own state, %s, is full (%w); free at least 5 MB there", dir, err)
	}
	return store.Errorf(store.CodeUnavailable, "the disk of tamp's own state, %s, takes no writes (%w); repair it", dir, err)
}
