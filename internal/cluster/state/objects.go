package state

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/tamp/tamp/internal/blob"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

const (
	maxObjectSize = 1 << 30
	planPrefix    = "plan."
)

// storedName stands in for a name that is too long, as an executor's can be once it is escaped.
func storedName(name string) string {
	if blob.CheckName(name) != nil {
		return "long." + digestOf([]byte(name))
	}
	return name
}

// putObject writes under a name that is never used again, since the object
// store has no checked writes. It returns the content's digest.
func putObject[T any](ctx context.Context, l *State, name string, value T) (string, error) {
	data, err := codec.Seal(formatVersion, value)
	if err != nil {
		return "", err
	}
	if len(data) > maxObjectSize {
		return "", store.Errorf(store.CodeInvalid, "%s takes %d bytes, over the limit of %d; use fewer buckets or shorter names",
			name, len(data), maxObjectSize)
	}
	if err := l.objects.Put(ctx, storedName(name), bytes.NewReader(data), int64(len(data))); err != nil {
		return "", err
	}
	return digestOf(data), nil
}

func getObject[T any](ctx context.Context, l *State, name, digest string) (T, error) {
	var value T
	var content objectBuffer
	switch err := l.objects.Get(ctx, storedName(name), &content); {
	case errors.Is(err, store.CodeNotFound):
		return value, store.Errorf(store.CodeDamaged, "%s is missing from %s", name, streams.Objects)
	case errors.Is(err, errOversized), err == nil && digestOf(content) != digest:
		return value, store.Errorf(store.CodeDamaged, "%s in %s does not match its checksum", name, streams.Objects)
	case err != nil:
		return value, err
	}
	value, err := codec.Unseal[T](formatVersion, content)
	if err != nil {
		return value, fmt.Errorf("read %s: %w", name, err)
	}
	return value, nil
}

var errOversized = errors.New("it is larger than any that tamp writes")

// objectBuffer takes up to maxObjectSize bytes.
type objectBuffer []byte

func (b *objectBuffer) Write(p []byte) (int, error) {
	if len(*b)+len(p) > maxObjectSize {
		return 0, errOversized
	}
	*b = append(*b, p...)
	return len(p), nil
}

func digestOf(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func (l *State) removeObject(ctx context.Context, name string) error {
	return l.objects.Delete(ctx, storedName(name))
}

// PutPlan stores an operation's plan, and returns the digest for its record.
func (l *State) PutPlan(ctx context.Context, id messages.OperationID, p *plan.Plan) (string, error) {
	return putObject(ctx, l, planPrefix+string(id), p)
}

func (l *State) plan(ctx context.Context, op messages.Operation) (*plan.Plan, error) {
	p, err := getObject[plan.Plan](ctx, l, planPrefix+string(op.ID), op.Fold.PlanDigest)
	if err != nil {
		return nil, err
	}
	return &p, nil
}
