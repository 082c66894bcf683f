package streams

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/pkg/messages"
)

// MaxBacklog is how many batches a bucket's log holds beyond its last snapshot before
// writers must wait. It is never lowered, for NATS would delete acknowledged writes.
const MaxBacklog = 4096

// Log is the stream of a table's writes.
func Log(id messages.TableID) string { return "TAMP_LOG_" + string(id) }

// Changelog is the stream of a table's changelog.
func Changelog(id messages.TableID) string { return "TAMP_CHANGELOG_" + string(id) }

// CreateTable makes a table's two streams, unless they exist.
func CreateTable(ctx context.Context, js jetstream.JetStream, table messages.Table, changelogAge time.Duration, opts Options) error {
	// A consumer that lost its client stays for a while beside its successor.
	const consumers = 4 * messages.MaxPartitionedBuckets
	return applyAll(ctx, js, opts, []jetstream.StreamConfig{
		{
			Name:                 Log(table.ID),
			Description:          "tamp: writes to " + table.String(),
			Subjects:             []string{"tamp.log." + string(table.ID) + ".>"},
			MaxMsgsPerSubject:    MaxBacklog,
			Discard:              jetstream.DiscardNew,
			DiscardNewPerSubject: true,
			Duplicates:           2 * time.Minute,
			MaxConsumers:         consumers,
		},
		{
			Name:               Changelog(table.ID),
			Description:        "tamp: the changelog of " + table.String(),
			Subjects:           []string{"tamp.changelog." + string(table.ID) + ".>"},
			MaxAge:             changelogAge,
			AllowAtomicPublish: true,
			AllowMsgTTL:        true,
			AllowRollup:        true,
		},
	})
}

// DeleteTable deletes a table's streams, if they exist.
func DeleteTable(ctx context.Context, js jetstream.JetStream, id messages.TableID) error {
	for _, name := range []string{Log(id), Changelog(id)} {
		if err := js.DeleteStream(ctx, name); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
	}
	return nil
}
