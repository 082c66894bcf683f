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
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/base/disk"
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
	// probing keeps two probes from writing the same file at once.
	probing sync.Mutex
	cancel  context.CancelFunc
	done    chan struct{}
}

// watchDisk starts to watch the disk of s, which it restarts with opts.
func watchDisk(s *Server, opts *server.Options, log *slog.Logger) *diskWatch {
	ctx, cancel := context.WithCancel(context.Background())
	w := &diskWatch{server: s, opts: opts, log: log, cancel: cancel, done: make(chan struct{})}
	go w.run(ctx, w.answerClients())
	return w
}

func (w *diskWatch) stop() {
	w.cancel()
	<-w.done
}

// run checks the disk until ctx ends. StopAnswering ends the first instance's answers to clients.
func (w *diskWatch) run(ctx context.Context, stopAnswering func()) {
	defer close(w.done)
	defer func() { stopAnswering() }()
	for wait.Sleep(ctx, probeInterval) == nil {
		failure := w.check()
		if failure == nil {
			continue
		}
		w.failure.set(failure)
		w.log.Error("NATS cannot store anything, and restarts by itself when it can", "error", failure)
		if w.awaitRoom(ctx) != nil {
			return
		}
		stopAnswering()
		if w.restart(ctx) != nil {
			return
		}
		w.failure.clear()
		stopAnswering = w.answerClients()
		w.log.Info("the disk takes writes again, and NATS has restarted")
	}
}

// check returns why the server cannot store anything at this instant, or nil.
func (w *diskWatch) check() error {
	if failure := w.failure.load(); failure != nil {
		return failure
	}
	if err := cmp.Or(w.server.running.Load().logger.failedWrite.load(), w.probe(probeSize)); err != nil {
		return explainWriteFailure(w.opts.StoreDir, err)
	}
	return nil
}

// answerClients tells the clients that ask whether the disk has failed, so that they name the disk
// and not the services that it has stopped. Each question makes a new check, because a request can
// fail before the next periodic one. Calling stop more than once is harmless.
func (w *diskWatch) answerClients() (stop func()) {
	// Clients only give a less exact error if nothing answers them.
	nc, err := w.server.Connect("disk")
	if err != nil {
		return func() {}
	}
	_, _ = nc.Subscribe(service.DiskFailureSubject, func(msg *nats.Msg) {
		var answer []byte
		if failure := w.check(); failure != nil {
			answer, _ = json.Marshal(messages.Error{Code: store.CodeOf(failure), Message: failure.Error()})
		}
		_ = msg.Respond(answer)
	})
	_ = nc.Flush()
	return nc.Close
}

// awaitRoom waits until the disk has room for a restart.
func (w *diskWatch) awaitRoom(ctx context.Context) error {
	for w.probe(restartRoom) != nil {
		if err := wait.Sleep(ctx, probeInterval); err != nil {
			return err
		}
	}
	return nil
}

// probe tries whether the server's disk takes size bytes.
func (w *diskWatch) probe(size int) error {
	w.probing.Lock()
	defer w.probing.Unlock()
	return probe(w.opts.StoreDir, size)
}

// restart stops NATS, and tries to start it until that works or ctx ends.
func (w *diskWatch) restart(ctx context.Context) error {
	w.server.shutDown()
	backoff := wait.Backoff{First: probeInterval, Max: 10 * probeInterval}
	for {
		err := w.probe(probeSize)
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
	// Some disks fail only at a sync. That is worth its cost only before a restart.
	if err == nil && size >= restartRoom {
		err = disk.SyncFile(path)
	}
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
