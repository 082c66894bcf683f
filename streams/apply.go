package streams

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/jetstream/provision"
	"github.com/tamp/tamp/pkg/store"
)

// Options say how the streams are stored. The zero value suits any server.
type Options struct {
	// Replicas is the least number of copies, from 1 to 5. Zero means 3 where
	// JetStream is clustered and 1 otherwise, and leaves existing streams as they are.
	Replicas int
	// Memory keeps new streams in memory, for a cluster that ends with its process.
	Memory bool
}

// Validate returns an error if the options are invalid.
func (o Options) Validate() error {
	if o.Replicas < 0 || o.Replicas > 5 {
		return store.Errorf(store.CodeInvalid, "%d replicas is out of range; use 1 to 5", o.Replicas)
	}
	return nil
}

// Apply creates the streams that are missing, and restores the settings that tamp's safety depends
// on. It never lowers a stream's replicas, and any number of services may call it at once. An error
// of kind store.CodeInvalid or store.CodeUnsupported is final. After any other, call Apply again.
func Apply(ctx context.Context, js jetstream.JetStream, opts Options) error {
	if err := opts.Validate(); err != nil {
		return err
	}
	return provision.Streams(ctx, js, provision.Options(opts), declared())
}
