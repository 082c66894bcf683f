package ledger

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/plan"
	"github.com/tamp/tamp/internal/wire"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

const (
	maxObjectSize = 1 << 30
	objectStream  = "OBJ_" + streams.Objects
	chunkPrefix   = "$O." + streams.Objects + ".C."
	metaPrefix    = "$O." + streams.Objects + ".M."
	planPrefix    = "plan."
)

// objectTimeout allows for a slow link, yet soon gives up on a small object
// whose NATS node has died.
func objectTimeout(size uint64) time.Duration {
	return 5*time.Second + time.Duration(size>>20)*time.Second
}

// putObject writes under a name that is never used again, since the object
// store has no checked writes. It returns the content's digest.
func putObject[T any](ctx context.Context, l *Ledger, name string, value T) (string, error) {
	data, err := wire.Seal(formatVersion, value)
	if err != nil {
		return "", err
	}
	if len(data) > maxObjectSize {
		return "", store.Errorf(store.CodeInvalid, "%s takes %d bytes, over the limit of %d; use fewer buckets or shorter names",
			name, len(data), maxObjectSize)
	}
	ctx, cancel := context.WithTimeout(ctx, objectTimeout(uint64(len(data))))
	defer cancel()
	chunk := uint32(min(l.Conn().MaxPayload()/2, 256<<10))
	meta := jetstream.ObjectMeta{Name: name, Opts: &jetstream.ObjectMetaOptions{ChunkSize: chunk}}
	if _, err := l.objects.Put(ctx, meta, bytes.NewReader(data)); err != nil {
		return "", fmt.Errorf("store %s: %w", name, err)
	}
	return digestOf(data), nil
}

func getObject[T any](ctx context.Context, l *Ledger, name, digest string) (T, error) {
	var value T
	data, err := l.download(ctx, name)
	switch {
	case errors.Is(err, jetstream.ErrObjectNotFound):
		return value, store.Errorf(store.CodeDamaged, "%s is missing from %s", name, streams.Objects)
	case errors.Is(err, jetstream.ErrDigestMismatch), err == nil && digestOf(data) != digest:
		return value, store.Errorf(store.CodeDamaged, "%s in %s does not match its checksum", name, streams.Objects)
	case err == nil:
		value, err = wire.Unseal[T](formatVersion, data)
	}
	if err != nil {
		return value, fmt.Errorf("read %s: %w", name, err)
	}
	return value, nil
}

func (l *Ledger) download(ctx context.Context, name string) ([]byte, error) {
	quick, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	info, err := l.objects.GetInfo(quick, name)
	if err != nil {
		return nil, err
	}
	if info.Size > maxObjectSize {
		return nil, jetstream.ErrDigestMismatch
	}
	ctx, cancel = context.WithTimeout(ctx, objectTimeout(info.Size))
	defer cancel()
	object, err := l.objects.Get(ctx, name)
	if err != nil {
		return nil, err
	}
	data := make([]byte, info.Size)
	_, err = io.ReadFull(object, data)
	return data, errors.Join(err, object.Close())
}

func digestOf(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// removeObject also purges the marker that a delete would leave for ever.
func (l *Ledger) removeObject(ctx context.Context, name string) error {
	if err := l.objects.Delete(ctx, name); err != nil && !errors.Is(err, jetstream.ErrObjectNotFound) {
		return err
	}
	stream, err := l.JS.Stream(ctx, objectStream)
	if err != nil {
		return err
	}
	return stream.Purge(ctx, jetstream.WithPurgeSubject(metaPrefix+base64.URLEncoding.EncodeToString([]byte(name))))
}

// PutPlan stores an operation's plan, and returns the digest for its record.
func (l *Ledger) PutPlan(ctx context.Context, id messages.OperationID, p *plan.Plan) (string, error) {
	return putObject(ctx, l, planPrefix+string(id), p)
}

func (l *Ledger) plan(ctx context.Context, op messages.Operation) (*plan.Plan, error) {
	p, err := getObject[plan.Plan](ctx, l, planPrefix+string(op.ID), op.Fold.PlanDigest)
	if err != nil {
		return nil, err
	}
	return &p, nil
}
