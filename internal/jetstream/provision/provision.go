// Package provision creates JetStream streams within the limits of a server and an account, and
// repairs the settings of those that exist.
package provision

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// Stream is a stream that tamp needs. If Duplicates is above zero, it is the shortest duplicate
// window that tamp accepts.
type Stream struct {
	jetstream.StreamConfig
	// StorageDivisor divides the account's storage to give the stream's max_bytes, if the account
	// requires one. A stream whose messages must be kept therefore needs DiscardNew.
	StorageDivisor int64
}

// Options has the fields of streams.Options, which the caller has validated.
type Options struct {
	Replicas int
	Memory   bool
}

// Streams creates the streams that are missing, and repairs the settings of the others.
func Streams(ctx context.Context, js jetstream.JetStream, opts Options, configs []Stream) error {
	if err := checkServer(js.Conn(), opts); err != nil {
		return err
	}
	for _, want := range configs {
		if err := applyWithRetries(ctx, js, want, opts); err != nil {
			return fmt.Errorf("set up stream %s: %w", want.Name, classify(js.Conn(), err))
		}
	}
	return nil
}

// checkServer returns an error if the connected server cannot hold tamp's streams.
func checkServer(nc *nats.Conn, opts Options) error {
	version := nc.ConnectedServerVersion()
	switch {
	case version == "":
		return store.Errorf(store.CodeUnavailable, "not connected to NATS")
	case tooOld(version):
		return checkVersion(version)
	case nc.MaxPayload() < 64<<10:
		return store.Errorf(store.CodeUnsupported,
			"the NATS server's max_payload of %d bytes is too small for messages of %d; set it to 64KB or more",
			nc.MaxPayload(), messages.MaxMessageSize)
	case opts.Replicas > 1 && surelyAlone(nc):
		return store.Errorf(store.CodeInvalid,
			"%d replicas need a NATS cluster, and this server is alone; use 1", opts.Replicas)
	}
	return nil
}

// surelyAlone reports whether the server runs JetStream outside any cluster. A cluster name does
// not show the opposite, since a lone leaf node has one: only JetStream's answer to a request
// for several replicas does.
func surelyAlone(nc *nats.Conn) bool {
	enabled, _ := nc.ConnectedServerJetStream()
	return enabled && nc.ConnectedClusterName() == ""
}

// applyWithRetries calls apply again, with a longer timeout, when it gets no answer. A cluster
// answers only one of several requests to create the same stream, and none during an election.
func applyWithRetries(ctx context.Context, js jetstream.JetStream, want Stream, opts Options) error {
	timeouts := wait.Backoff{First: 500 * time.Millisecond, Max: 8 * time.Second}
	for {
		timeout := timeouts.Next()
		attemptCtx, cancel := context.WithTimeout(ctx, timeout)
		err := apply(attemptCtx, js, want, opts)
		cancel()
		// The name is in use if another service was first, with other options.
		again := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, jetstream.ErrStreamNameAlreadyInUse)
		pause := 50 * time.Millisecond
		// A new leader of the cluster cannot place replicas until it has heard from the other servers.
		if codeOf(err) == errNoPeers {
			again = true
			pause = timeout / 4
		}
		if !again || timeout == timeouts.Max || wait.Sleep(ctx, pause) != nil {
			return err
		}
	}
}

// apply creates one stream, or repairs its settings.
func apply(ctx context.Context, js jetstream.JetStream, want Stream, opts Options) error {
	stream, err := js.Stream(ctx, want.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = create(ctx, js, want, opts)
	}
	if err != nil {
		return err
	}
	have := stream.CachedInfo().Config
	// Behind a leaf node or in a cluster, the stream's server is not the connected one.
	if err := checkVersion(have.Metadata["_nats.ver"]); err != nil {
		return err
	}
	if repaired, changed := repair(have, want.StreamConfig, opts.Replicas); changed {
		_, err = js.UpdateStream(ctx, repaired)
	}
	return err
}

// repair returns have with the settings that tamp depends on restored, and whether any changed. It
// keeps whatever else an operator has set, such as placement or max_bytes.
func repair(have, want jetstream.StreamConfig, replicas int) (jetstream.StreamConfig, bool) {
	changed := have.Replicas < replicas || have.AllowDirect || have.MaxAge != want.MaxAge || have.Discard != want.Discard ||
		want.AllowAtomicPublish && !have.AllowAtomicPublish || want.AllowMsgTTL && !have.AllowMsgTTL
	have.Replicas = max(have.Replicas, replicas)
	have.AllowDirect = false
	have.MaxAge = want.MaxAge
	have.Discard = want.Discard
	have.AllowAtomicPublish = have.AllowAtomicPublish || want.AllowAtomicPublish
	have.AllowMsgTTL = have.AllowMsgTTL || want.AllowMsgTTL
	return have, changed
}

// classify explains an error from setting up a stream, including the case that JetStream is off.
func classify(nc *nats.Conn, err error) error {
	// In a cluster, JetStream is also silent while its nodes are starting.
	off := errors.Is(err, nats.ErrNoResponders) || errors.Is(err, jetstream.ErrJetStreamNotEnabled)
	enabled, _ := nc.ConnectedServerJetStream()
	if off && nc.IsConnected() && !enabled && nc.ConnectedClusterName() == "" {
		return store.Errorf(store.CodeUnsupported, "JetStream is off; start nats-server with -js, and enable it for this account")
	}
	return Explain(err)
}
