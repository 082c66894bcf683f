package node

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/tamp/tamp/internal/app/console"
	"github.com/tamp/tamp/pkg/client"
)

// HTTPOptions say where a service answers HTTP, and whom.
type HTTPOptions struct {
	Address  string
	Password string
	// NoAuth allows an address beyond loopback without a password.
	NoAuth bool
}

func (o HTTPOptions) Validate() error {
	if o.Address == "" || o.NoAuth || o.Password != "" || isLoopback(hostOf(o.Address)) {
		return nil
	}
	return fmt.Errorf("--http %s can be reached from other machines, and has no password; "+
		"use 127.0.0.1, or set TAMP_HTTP_PASSWORD, or give --http-no-auth to let anyone read it", o.Address)
}

// hostOf drops the port, if there is one, and the brackets of IPv6.
func hostOf(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return strings.Trim(address, "[]")
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

// guard lets through those who know the password or, without one, who ask for a safe host.
func (o HTTPOptions) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case o.Password != "" && !presents(r, o.Password):
			w.Header().Set("WWW-Authenticate", `Basic realm="tamp", charset="UTF-8"`)
			http.Error(w, "give the password, with any user name or as a bearer token", http.StatusUnauthorized)
		case o.Password == "" && !o.answersTo(hostOf(r.Host)):
			http.Error(w, "without a password tamp does not answer to this name; use the address of --http, or set TAMP_HTTP_PASSWORD", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// answersTo is false of a name that a web page could point at this port, by DNS rebinding.
func (o HTTPOptions) answersTo(host string) bool {
	if !o.NoAuth {
		return isLoopback(host)
	}
	_, notIP := netip.ParseAddr(host)
	own, _ := os.Hostname() // without one, the other names remain
	return notIP == nil || isLoopback(host) || strings.EqualFold(host, own) || strings.EqualFold(host, hostOf(o.Address))
}

func presents(r *http.Request, password string) bool {
	_, given, _ := r.BasicAuth()
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		given = strings.TrimSpace(token)
	}
	// Digests, so that the time does not tell the length either.
	got, want := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(password))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

// serveHTTP answers until the node stops, and is not ready once ctx has ended. Call it
// before any service starts, so that their metrics can be scraped.
func (n *Node) serveHTTP(ctx context.Context, opts Services) error {
	o := opts.HTTP
	if o.Address == "" {
		return nil
	}
	for _, runs := range []bool{opts.Plan, opts.Track, opts.Execute} {
		if runs {
			n.readiness.expected++
		}
	}
	nc, err := n.connect("console")
	if err != nil {
		return err
	}
	c, err := client.New(nc)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", o.Address)
	if err != nil {
		return fmt.Errorf("%w; give --http a free port of this machine", err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if why := n.readiness.whyNot(ctx); why != "" {
			http.Error(w, why, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	mux.Handle("GET /metrics", o.guard(n.config.Metering.Handler()))
	mux.Handle("/", o.guard(console.Handler(c)))
	server := &http.Server{
		Handler:           mux,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       30 * time.Second,
		WriteTimeout:      time.Minute,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		BaseContext:       func(net.Listener) context.Context { return n.ctx },
		ErrorLog:          slog.NewLogLogger(n.log.Handler(), slog.LevelWarn),
	}
	// Every request only reads, so none is waited for.
	context.AfterFunc(n.ctx, func() { _ = server.Close() })
	n.running.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			n.cancel(fmt.Errorf("--http: %w", err))
		}
	})
	n.log.Info("serving HTTP", "url", "http://"+listener.Addr().String())
	return nil
}
