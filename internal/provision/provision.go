// Package provision creates JetStream streams, and mends the settings of those that exist.
package provision

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/pace"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// Atomic batches came with this release.
const minMajor, minMinor = 2, 12

// Options are streams.Options, once valid.
type Options struct {
	Replicas int
	Memory   bool
}

// Streams does for any streams what streams.Apply does for the cluster's.
func Streams(ctx context.Context, js jetstream.JetStream, opts Options, configs []jetstream.StreamConfig) error {
	if err := checkServer(js.Conn(), opts); err != nil {
		return err
	}
	for _, want := range configs {
		if err := applyPatiently(ctx, js, want, opts); err != nil {
			return fmt.Errorf("set up stream %s: %w", want.Name, classify(js.Conn(), err))
		}
	}
	return nil
}

func checkServer(nc *nats.Conn, opts Options) error {
	version := nc.ConnectedServerVersion()
	switch {
	case version == "":
		return store.Errorf(store.CodeUnavailable, "not connected to NATS")
	case tooOld(version):
		return store.Errorf(store.CodeUnsupported,
			"NATS server %s lacks atomic batch publishing; tamp needs %d.%d or later", version, minMajor, minMinor)
	case nc.MaxPayload() < 64<<10:
		return store.Errorf(store.CodeUnsupported,
			"the NATS server's max_payload of %d bytes is too small for messages of %d; set it to 64KB or more",
			nc.MaxPayload(), messages.MaxMessageSize)
	case opts.Replicas > 1 && nc.ConnectedClusterName() == "":
		return store.Errorf(store.CodeInvalid,
			"%d replicas need a NATS cluster, and this server is alone; use 1", opts.Replicas)
	}
	return nil
}

func tooOld(version string) bool {
	majorText, rest, _ := strings.Cut(version, ".")
	minorText, _, _ := strings.Cut(rest, ".")
	major, errMajor := strconv.Atoi(majorText)
	minor, errMinor := strconv.Atoi(minorText)
	return errMajor == nil && errMinor == nil && (major < minMajor || major == minMajor && minor < minMinor)
}

// applyPatiently asks again when it hears nothing: a cluster answers only one
// of several requests to create the same stream, and none during an election.
func applyPatiently(ctx context.Context, js jetstream.JetStream, want jetstream.StreamConfig, opts Options) error {
	for wait := 500 * time.Millisecond; ; wait *= 2 {
		attempt, cancel := context.WithTimeout(ctx, wait)
		err := apply(attempt, js, want, opts)
		cancel()
		// The name is in use if another service was first, with other options.
		again := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, jetstream.ErrStreamNameAlreadyInUse)
		if !again || wait > 5*time.Second || pace.Sleep(ctx, 50*time.Millisecond) != nil {
			return err
		}
	}
}

func apply(ctx context.Context, js jetstream.JetStream, want jetstream.StreamConfig, opts Options) error {
	stream, err := js.Stream(ctx, want.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = js.CreateStream(ctx, sized(want, js.Conn(), opts))
	}
	if err != nil {
		return err
	}
	if mended, changed := mend(stream.CachedInfo().Config, want, opts.Replicas); changed {
		_, err = js.UpdateStream(ctx, mended)
	}
	return err
}

func sized(config jetstream.StreamConfig, nc *nats.Conn, opts Options) jetstream.StreamConfig {
	config.Replicas = max(opts.Replicas, 1)
	if opts.Replicas == 0 && nc.ConnectedClusterName() != "" {
		config.Replicas = 3
	}
	if opts.Memory {
		config.Storage = jetstream.MemoryStorage
	}
	return config
}

// mend keeps whatever else an operator has set, such as placement.
func mend(have, want jetstream.StreamConfig, replicas int) (jetstream.StreamConfig, bool) {
	changed := have.Replicas < replicas || have.AllowDirect || have.MaxAge != want.MaxAge ||
		want.AllowAtomicPublish && !have.AllowAtomicPublish || want.AllowMsgTTL && !have.AllowMsgTTL
	have.Replicas = max(have.Replicas, replicas)
	have.AllowDirect, have.MaxAge = false, want.MaxAge
	have.AllowAtomicPublish = have.AllowAtomicPublish || want.AllowAtomicPublish
	have.AllowMsgTTL = have.AllowMsgTTL || want.AllowMsgTTL
	return have, changed
}

func classify(nc *nats.Conn, err error) error {
	// In a cluster, JetStream is also silent while its nodes are starting.
	off := errors.Is(err, nats.ErrNoResponders) || errors.Is(err, jetstream.ErrJetStreamNotEnabled)
	enabled, _ := nc.ConnectedServerJetStream()
	if errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) || off && nc.IsConnected() && !enabled && nc.ConnectedClusterName() == "" {
		return store.Errorf(store.CodeUnsupported, "JetStream is off; start nats-server with -js, and enable it for this account")
	}
	return err
}
