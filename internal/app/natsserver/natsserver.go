// Package natsserver runs a NATS server inside the tamp binary.
package natsserver

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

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
	nats  *server.Server
	login []nats.Option
	lock  io.Closer // of Dir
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
			store.Remedy{Kind: store.RemedyChooseData})
	}
	opts.StoreDir = cfg.Dir
	s, err := start(opts, cfg.Logger)
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	s.lock = lock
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
		s, err = start(attempt, log)
		_ = os.RemoveAll(attempt.StoreDir) // only empty directories
		if err == nil {
			return s, nil
		}
	}
	return nil, fmt.Errorf("no place for an empty temporary directory; point TMPDIR at one: %w", err)
}

func start(opts *server.Options, log *slog.Logger) (*Server, error) {
	login := []nats.Option{nats.UserInfo(opts.Username, opts.Password), nats.Token(opts.Authorization)}
	srv, err := server.NewServer(opts)
	if err != nil {
		return nil, err
	}
	logger := &logger{log: log.With("service", "nats")}
	srv.SetLogger(logger, false, false)
	srv.Start()
	err = logger.fatal()
	if err == nil && !srv.ReadyForConnections(10*time.Second) {
		err = errors.New("it did not become ready")
	}
	if err != nil {
		srv.Shutdown()
		return nil, fmt.Errorf("start the NATS server: %w", err)
	}
	return &Server{nats: srv, login: login}, nil
}

// Connect opens a connection within the process.
func (s *Server) Connect(name string) (*nats.Conn, error) {
	// Without a handler of its own, the library prints its errors.
	quiet := nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})
	return nats.Connect("", append([]nats.Option{nats.InProcessServer(s.nats), nats.Name(name), nats.MaxReconnects(-1), quiet}, s.login...)...)
}

// URL is where other processes connect, if the server listens.
func (s *Server) URL() string { return s.nats.ClientURL() }

// Close stops the server and waits for it.
func (s *Server) Close() {
	if s.lock == nil {
		// Otherwise Shutdown sleeps 50 ms for consumers, which have all gone.
		_ = s.nats.ShutdownJetStream()
	}
	s.nats.Shutdown()
	s.nats.WaitForShutdown()
	if s.lock != nil {
		_ = s.lock.Close() // nothing was written to it
	}
}
