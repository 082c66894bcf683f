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

// storedName returns an object's name in the object store. It is a hash if the name is too long, as
// an executor's can be once it is escaped.
func storedName(name string) string {
	if blob.CheckName(name) != nil {
		return "long." + digestOf([]byte(name))
	}
	return name
}

// putObject stores value and returns its digest. The name must never be used again, because the
// object store has no checked writes.
func putObject[T any](ctx context.Context, s *State, name string, value T) (string, error) {
	data, err := codec.Seal(formatVersion, value)
	if err != nil {
		return "", err
	}
	if len(data) > maxObjectSize {
		return "", store.Errorf(store.CodeInvalid, "%s takes %d bytes, over the limit of %d; use fewer buckets or shorter names",
			name, len(data), maxObjectSize)
	}
	if err := s.objects.Put(ctx, storedName(name), bytes.NewReader(data), int64(len(data))); err != nil {
		return "", err
	}
	return digestOf(data), nil
}

// getObject reads an object. It fails with CodeDamaged if the object is missing or does not match
// digest.
func getObject[T any](ctx context.Context, s *State, name, digest string) (T, error) {
	var value T
	var content objectBuffer
	switch err := s.objects.Get(ctx, storedName(name), &content); {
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

// objectBuffer is a writer that refuses more than maxObjectSize bytes.
type objectBuffer []byte

func (b *objectBuffer) Write(p []byte) (int, error) {
	if len(*b)+len(p) > maxObjectSize {
		return 0, errOversized
	}
	*b = append(*b, p...)
	return len(p), nil
}

func digestOf(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func (s *State) removeObject(ctx context.Context, name string) error {
	return s.objects.Delete(ctx, storedName(name))
}

// PutPlan stores an operation's plan, and returns the digest for its record.
func (s *State) PutPlan(ctx context.Context, id messages.OperationID, p *plan.Plan) (string, error) {
	return putObject(ctx, s, planPrefix+string(id), p)
}

// plan reads an operation's plan, and checks it against the digest in the record.
func (s *State) plan(ctx context.Context, op messages.Operation) (*plan.Plan, error) {
	p, err := getObject[plan.Plan](ctx, s, planPrefix+string(op.ID), op.Fold.PlanDigest)
	if err != nil {
		return nil, err
	}
	return &p, nil
}
