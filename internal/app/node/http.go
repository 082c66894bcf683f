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

// Validate rejects an address that other machines can reach, unless it has a password or
// NoAuth is set.
func (o HTTPOptions) Validate() error {
	if o.Address == "" || o.NoAuth || o.Password != "" || isLoopback(hostOf(o.Address)) {
		return nil
	}
	return fmt.Errorf("--http %s can be reached from other machines, and has no password; "+
		"use 127.0.0.1, or set TAMP_HTTP_PASSWORD, or give --http-no-auth to let anyone read it", o.Address)
}

// hostOf returns the host of an address, without the port and without the brackets of IPv6.
func hostOf(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return strings.Trim(address, "[]")
}

// isLoopback reports whether host is localhost or a loopback address.
func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

// guard passes a request to next if it has the password. Where no password is set, the request
// must name a host that answersTo accepts.
func (o HTTPOptions) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case o.Password != "" && !hasPassword(r, o.Password):
			w.Header().Set("WWW-Authenticate", `Basic realm="tamp", charset="UTF-8"`)
			http.Error(w, "give the password, with any user name or as a bearer token", http.StatusUnauthorized)
		case o.Password == "" && !o.answersTo(hostOf(r.Host)):
			http.Error(w, "without a password tamp does not answer to this name; use the address of --http, or set TAMP_HTTP_PASSWORD", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// answersTo reports whether a request for host is answered without a password. It is false for
// a name that a web page could point at this port by DNS rebinding.
func (o HTTPOptions) answersTo(host string) bool {
	if !o.NoAuth {
		return isLoopback(host)
	}
	_, notIP := netip.ParseAddr(host)
	own, _ := os.Hostname() // Without a host name, the other names still work.
	return notIP == nil || isLoopback(host) || strings.EqualFold(host, own) || strings.EqualFold(host, hostOf(o.Address))
}

// hasPassword reports whether r carries the password, by basic authentication or as a bearer
// token.
func hasPassword(r *http.Request, password string) bool {
	_, given, _ := r.BasicAuth()
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		given = strings.TrimSpace(token)
	}
	// Comparing digests keeps the time from revealing even the password's length.
	got := sha256.Sum256([]byte(given))
	want := sha256.Sum256([]byte(password))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

// serveHTTP serves the console, the metrics and the health checks until the node stops.
// /readyz fails once ctx has ended. Call it before any service starts, so that their metrics
// can be scraped.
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
