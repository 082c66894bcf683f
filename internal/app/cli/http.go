package cli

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
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/tamp/tamp/internal/app/console"
	"github.com/tamp/tamp/pkg/client"
)

// httpOptions say where a service answers HTTP, and whom.
type httpOptions struct {
	address  string
	password string
	// noAuth allows an address beyond loopback without a password.
	noAuth bool
}

func httpFlags(flags *pflag.FlagSet, o *httpOptions) {
	parsedFlag(flags, &o.address, "http", "ADDRESS", parseHTTPAddress, "serve the console, /metrics, /healthz and /readyz there, such as 127.0.0.1:8080")
	parsedFlag(flags, &o.password, "http-password", "SECRET", parsePassword, "require it for the console and /metrics; prefer $TAMP_HTTP_PASSWORD, which ps does not show")
	flags.BoolVar(&o.noAuth, "http-no-auth", false, "allow --http beyond loopback without a password")
}

func parseHTTPAddress(text string) (string, error) {
	host, port, err := net.SplitHostPort(strings.TrimSpace(text))
	if _, bad := strconv.ParseUint(port, 10, 16); err != nil || bad != nil {
		return "", errors.New("write it as HOST:PORT, such as 127.0.0.1:8080")
	}
	if strings.EqualFold(host, "localhost") { // whatever a resolver would say
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port), nil
}

// parsePassword drops the line end that a secret made from a file often has.
func parsePassword(text string) (string, error) {
	if text = strings.TrimSpace(text); text == "" {
		return "", errors.New("it is empty; give a value, or leave the flag out")
	}
	return text, nil
}

func (o httpOptions) validate() error {
	if o.address == "" || o.noAuth || o.password != "" || isLoopback(hostOf(o.address)) {
		return nil
	}
	return fmt.Errorf("--http %s can be reached from other machines, and has no password; "+
		"use 127.0.0.1, or set TAMP_HTTP_PASSWORD, or give --http-no-auth to let anyone read it", o.address)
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
func (o httpOptions) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case o.password != "" && !presents(r, o.password):
			w.Header().Set("WWW-Authenticate", `Basic realm="tamp", charset="UTF-8"`)
			http.Error(w, "give the password, with any user name or as a bearer token", http.StatusUnauthorized)
		case o.password == "" && !o.answersTo(hostOf(r.Host)):
			http.Error(w, "without a password tamp does not answer to this name; use the address of --http, or set TAMP_HTTP_PASSWORD", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// answersTo is false of a name that a web page could point at this port, by DNS rebinding.
func (o httpOptions) answersTo(host string) bool {
	if !o.noAuth {
		return isLoopback(host)
	}
	_, notIP := netip.ParseAddr(host)
	own, _ := os.Hostname() // without one, the other names remain
	return notIP == nil || isLoopback(host) || strings.EqualFold(host, own) || strings.EqualFold(host, hostOf(o.address))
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
func (n *node) serveHTTP(ctx context.Context, opts serveOptions) error {
	o := opts.http
	if o.address == "" {
		return nil
	}
	for _, runs := range []bool{opts.plan, opts.track, opts.execute} {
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
	listener, err := net.Listen("tcp", o.address)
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
	mux.Handle("GET /metrics", o.guard(n.app.metering.Handler()))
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
			n.end(fmt.Errorf("--http: %w", err))
		}
	})
	n.log.Info("serving HTTP", "url", "http://"+listener.Addr().String())
	return nil
}
