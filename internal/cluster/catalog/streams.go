package catalog

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/jetstream/provision"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/streams"
)

// MaxBacklog is how many batches a bucket's log holds beyond its last snapshot before
// writers must wait. It is never lowered, for NATS would delete acknowledged writes.
const MaxBacklog = 4096

// CreateStreams makes a table's two streams, unless they exist.
func CreateStreams(ctx context.Context, js jetstream.JetStream, table messages.Table, changelogAge time.Duration, opts streams.Options) error {
	// A consumer that lost its client stays for a while beside its successor.
	const consumers = 4 * messages.MaxPartitionedBuckets
	log := jetstream.StreamConfig{
		Name:                 streams.Log(table.ID),
		Description:          "tamp: writes to " + table.String(),
		Subjects:             []string{"tamp.log." + string(table.ID) + ".>"},
		MaxMsgsPerSubject:    MaxBacklog,
		Discard:              jetstream.DiscardNew,
		DiscardNewPerSubject: true,
		// A caller may repeat a write within a minute, and the client then tries for most of another.
		Duplicates:   2 * time.Minute,
		MaxConsumers: consumers,
	}
	changelog := jetstream.StreamConfig{
		Name:        streams.Changelog(table.ID),
		Description: "tamp: the changelog of " + table.String(),
		Subjects:    []string{"tamp.changelog." + string(table.ID) + ".>"},
		MaxAge:      changelogAge,
		// Otherwise a byte limit would delete rows before their time, and the cursors with them.
		Discard:            jetstream.DiscardNew,
		AllowAtomicPublish: true,
		AllowMsgTTL:        true,
		AllowRollup:        true,
	}
	err := provision.Streams(ctx, js, provision.Options(opts), []provision.Stream{
		{StreamConfig: log, StorageDivisor: 32},
		{StreamConfig: changelog, StorageDivisor: 32},
	})
	if err != nil {
		return err
	}
	return provision.CheckConsumers(ctx, js, log.Name, table.Buckets)
}

// DeleteStreams deletes a table's streams, if they exist.
func DeleteStreams(ctx context.Context, js jetstream.JetStream, id messages.TableID) error {
	for _, name := range []string{streams.Log(id), streams.Changelog(id)} {
		if err := js.DeleteStream(ctx, name); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
	}
	return nil
}
