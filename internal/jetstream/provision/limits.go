package provision

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/pkg/store"
)

const (
	// assumedStorage is shared out where an account requires max_bytes and has no limit of storage.
	assumedStorage = 4 << 30
	// minStreamBytes is the least max_bytes that tamp sets. It holds the largest message.
	minStreamBytes = 1 << 20
)

// create creates a stream. When NATS refuses a setting that tamp can do without, it tries again
// without that setting. It learns of the limits from the refusals, so a user whose account has no
// limits needs no permission to read them.
func create(ctx context.Context, js jetstream.JetStream, want Stream, opts Options) (jetstream.Stream, error) {
	config := want.StreamConfig
	config.Replicas = max(opts.Replicas, 1)
	if opts.Replicas == 0 && !surelyAlone(js.Conn()) {
		config.Replicas = 3
	}
	if opts.Memory {
		config.Storage = jetstream.MemoryStorage
	}
	for {
		stream, err := js.CreateStream(ctx, config)
		switch code := codeOf(err); {
		case code == errNotClustered && opts.Replicas == 0 && config.Replicas > 1:
			config.Replicas = 1
			config.MaxBytes = 0
		case code == errMaxConsumers && config.MaxConsumers > 0:
			config.MaxConsumers = 0 // The account's limit then applies, also after it is raised.
		case code == errMaxBytesRequired && config.MaxBytes == 0:
			if config.MaxBytes, err = maxBytes(ctx, js, config, want.StorageDivisor); err != nil {
				return nil, err
			}
		case code == errInvalidConfig && config.Duplicates > 0:
			return nil, store.Errorf(store.CodeUnsupported,
				"%w; a hosted table needs the server's duplicate_window to be %v or more, or a repeated write could count twice", err, config.Duplicates)
		case code == errNoStorage && config.MaxBytes > 0:
			return nil, fmt.Errorf("reserve %d bytes for max_bytes_required: %w", config.MaxBytes, err)
		default:
			return stream, err
		}
	}
}

// accountLimits returns the limits for streams of so many replicas. Its MaxStore and MaxMemory
// are for one replica, as a stream's max_bytes is.
func accountLimits(ctx context.Context, js jetstream.JetStream, replicas int) (jetstream.AccountLimits, error) {
	account, err := js.AccountInfo(ctx)
	if err != nil {
		return jetstream.AccountLimits{}, fmt.Errorf("read the account's limits from $JS.API.INFO: %w", err)
	}
	if tier, ok := account.Tiers["R"+strconv.Itoa(replicas)]; ok {
		return tier.Limits, nil
	}
	limits := account.Limits
	limits.MaxStore /= int64(replicas)
	limits.MaxMemory /= int64(replicas)
	return limits, nil
}

// maxBytes returns a stream's share of the account's storage.
func maxBytes(ctx context.Context, js jetstream.JetStream, config jetstream.StreamConfig, divisor int64) (int64, error) {
	limits, err := accountLimits(ctx, js, config.Replicas)
	if err != nil {
		return 0, err
	}
	storage := limits.MaxStore
	perStream := limits.StoreMaxStreamBytes
	setting := "disk_max_stream_bytes"
	if config.Storage == jetstream.MemoryStorage {
		storage = limits.MaxMemory
		perStream = limits.MemoryMaxStreamBytes
		setting = "memory_max_stream_bytes"
	}
	if storage <= 0 {
		storage = assumedStorage
	}
	size := max(storage/divisor, minStreamBytes)
	switch {
	case perStream <= 0:
		return size, nil
	case perStream < minStreamBytes:
		return 0, store.Errorf(store.CodeUnsupported, "the account's %s is %d, and tamp needs %d or more; raise it", setting, perStream, minStreamBytes)
	}
	return min(size, perStream), nil
}

// CheckConsumers returns an error if the account's max_consumers is below a table's number of
// buckets. It checks only a stream that the account's limit kept from having a limit of its own.
func CheckConsumers(ctx context.Context, js jetstream.JetStream, name string, buckets int) error {
	// A cluster does not answer during an election, and the caller can ask again.
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return err
	}
	config := stream.CachedInfo().Config
	if config.MaxConsumers > 0 {
		return nil
	}
	limits, err := accountLimits(ctx, js, config.Replicas)
	if err == nil && limits.MaxConsumers > 0 && limits.MaxConsumers < buckets {
		return store.Errorf(store.CodeUnsupported,
			"the account's max_consumers is %d, and the table needs %d, one for each bucket of each partition; raise it, or use fewer buckets",
			limits.MaxConsumers, buckets)
	}
	return err
}

// PullAtMost asks for so many messages at a time, or for fewer if the server's max_request_batch
// is lower. The server answers a larger request with no message at all.
func PullAtMost(consumer jetstream.Consumer, messages int) jetstream.PullMaxMessages {
	if limit := consumer.CachedInfo().Config.MaxRequestBatch; limit > 0 {
		messages = min(messages, limit)
	}
	return jetstream.PullMaxMessages(messages)
}
