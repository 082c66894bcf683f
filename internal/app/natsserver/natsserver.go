// Package natsserver runs a NATS server inside the tamp binary.
package natsserver

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/app/advice"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/pkg/store"
)

// Config configures a server.
type Config struct {
	// Listen is a host:port, or empty for no port. Port 0 picks one.
	Listen string
	Access Access
	// Dir holds the state, synced on every write. If it is empty, the server
	// keeps nothing on disk, and its streams must be memory streams.
	Dir    string
	Logger *slog.Logger
}

// Server is a running server.
type Server struct {
	// running is replaced when the server restarts after a failed write.
	running atomic.Pointer[instance]
	login   []nats.Option
	// The other fields are set only if the server keeps its state on disk.
	lock  io.Closer
	watch *diskWatch
}

// instance is one run of NATS, from its start to its shutdown.
type instance struct {
	*server.Server
	logger *logger
}

// Start returns once the server takes connections.
func Start(cfg Config) (*Server, error) {
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	opts := &server.Options{
		ServerName: service.EmbeddedServerName, JetStream: true, SyncAlways: true,
		DontListen: cfg.Listen == "", NoSigs: true, DisableJetStreamBanner: true,
	}
	if cfg.Listen != "" {
		if err := cfg.Access.apply(opts, cfg.Listen); err != nil {
			return nil, err
		}
		if !isLoopback(opts.Host) && opts.TLSConfig == nil {
			cfg.Logger.Warn("NATS listens beyond loopback without TLS, so logins and rows cross the network in the clear", "address", cfg.Listen)
		}
	}
	if cfg.Dir == "" {
		return startInMemory(opts, cfg.Logger)
	}

	if err := os.MkdirAll(cfg.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the data directory: %w", err)
	}
	// Two servers on one directory would corrupt it, and NATS takes no lock. This is a POSIX
	// lock and not disk.TryLock, because only that kind also keeps out an older tamp.
	lock, err := vfs.Default.Lock(filepath.Join(cfg.Dir, "nats.lock"))
	if _, ok := errors.AsType[*os.PathError](err); ok {
		return nil, fmt.Errorf("lock the data directory: %w", err)
	}
	if err != nil {
		return nil, store.WithRemedy(store.Errorf(store.CodeLocked, "another tamp uses the data directory %s; stop it, or choose another", cfg.Dir),
			store.Remedy{Kind: advice.RemedyChooseData})
	}
	opts.StoreDir = cfg.Dir
	// NATS would leave out a stream that it cannot write to at its start.
	if err := probe(cfg.Dir, probeSize); err != nil {
		return nil, errors.Join(explainWriteFailure(cfg.Dir, err), lock.Close())
	}
	s, err := newServer(opts.Clone(), cfg.Logger)
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	s.lock = lock
	if address, listens := s.running.Load().Addr().(*net.TCPAddr); listens {
		// A restart keeps the port that was picked.
		opts.Port = address.Port
	}
	s.watch = watchDisk(s, opts, cfg.Logger)
	return s, nil
}

// startInMemory works around NATS, which makes directories at its start even if
// it will store nothing. They go at once, so that a kill leaves none, and they
// may be anywhere, because the temporary directory may be on the full disk.
func startInMemory(opts *server.Options, log *slog.Logger) (s *Server, err error) {
	opts.JetStreamMaxMemory, opts.JetStreamMaxStore = 1<<40, 1
	cache, _ := os.UserCacheDir() // skipped if unknown
	for _, parent := range []string{"/dev/shm", os.TempDir(), os.Getenv("XDG_RUNTIME_DIR"), "/tmp", "/var/tmp", "/run", cache, "."} {
		if parent == "" {
			continue
		}
		attempt := opts.Clone()
		if attempt.StoreDir, err = os.MkdirTemp(parent, "tamp-nats-"); err != nil {
			continue
		}
		s, err = newServer(attempt, log)
		_ = os.RemoveAll(attempt.StoreDir) // only empty directories
		if err == nil {
			return s, nil
		}
	}
	return nil, fmt.Errorf("no place for an empty temporary directory; point TMPDIR at one: %w", err)
}

func newServer(opts *server.Options, log *slog.Logger) (*Server, error) {
	s := &Server{login: []nats.Option{nats.UserInfo(opts.Username, opts.Password), nats.Token(opts.Authorization)}}
	return s, s.start(opts, log)
}

// start runs NATS, and makes it the instance that connections reach.
func (s *Server) start(opts *server.Options, log *slog.Logger) error {
	srv, err := server.NewServer(opts)
	if err != nil {
		return err
	}
	logger := &logger{log: log.With("service", "nats")}
	srv.SetLogger(logger, false, false)
	srv.Start()
	err = logger.fatal.load()
	if err == nil && !srv.ReadyForConnections(10*time.Second) {
		err = errors.New("it did not become ready")
	}
	if err != nil {
		srv.Shutdown()
		return fmt.Errorf("start the NATS server: %w", err)
	}
	s.running.Store(&instance{srv, logger})
	return nil
}

// InProcessConn opens a pipe to the running instance. The client library calls it for every
// connect and reconnect, so connections outlive a restart.
func (s *Server) InProcessConn() (net.Conn, error) { return s.running.Load().InProcessConn() }

// DiskFailure returns why the server cannot store anything at present, or nil.
func (s *Server) DiskFailure() error {
	if s.watch == nil {
		return nil
	}
	return s.watch.failure.load()
}

// Connect opens a connection within the process.
func (s *Server) Connect(name string) (*nats.Conn, error) {
	// Without a handler of its own, the library prints its errors.
	quiet := nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})
	return nats.Connect("", append([]nats.Option{nats.InProcessServer(s), nats.Name(name), nats.MaxReconnects(-1), quiet}, s.login...)...)
}

// URL is where other processes connect, if the server listens.
func (s *Server) URL() string { return s.running.Load().ClientURL() }

// Close stops the server and waits for it.
func (s *Server) Close() {
	if s.watch == nil {
		s.shutDown()
		return
	}
	s.watch.stop()
	s.shutDown()
	_ = s.lock.Close() // Nothing was written to it.
}

func (s *Server) shutDown() {
	running := s.running.Load()
	running.Shutdown()
	running.WaitForShutdown()
}
