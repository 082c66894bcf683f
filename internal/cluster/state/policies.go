package state

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// Policy is a stored policy at one revision. Its Name is empty if the policy does not exist.
type Policy struct {
	messages.PolicyStatus
	revision uint64
}

// storedPolicy is the stored form of a policy. It is JSON, so that a KV watcher can read it.
type storedPolicy struct {
	Version int `json:"version"`
	messages.PolicyStatus
}

func policyKey(name string) string { return "policy." + text.Token(name) }

// decodePolicy decodes a KV entry. The result has the entry's revision even if there is an error.
func decodePolicy(key string, entry kv.Entry) (Policy, error) {
	var stored storedPolicy
	if entry.Value == nil {
		return Policy{revision: entry.Revision}, nil
	}
	err := json.Unmarshal(entry.Value, &stored)
	if stored.Version > formatVersion {
		err = codec.NewerFormat(stored.Version, formatVersion)
	} else if err != nil || key != policyKey(stored.Name) {
		err = store.Errorf(store.CodeDamaged, "%s is unreadable; delete the policy, or set it again", key)
	}
	if err != nil {
		return Policy{revision: entry.Revision}, err
	}
	return Policy{stored.PolicyStatus, entry.Revision}, nil
}

// Policy reads one policy. A damaged one comes with its error, and can be overwritten.
func (s *State) Policy(ctx context.Context, name string) (Policy, error) {
	entry, err := s.ops.Get(ctx, policyKey(name))
	if err != nil {
		return Policy{}, err
	}
	return decodePolicy(policyKey(name), entry)
}

// Policies lists the policies in the order of their names. If some are unreadable, it returns the
// others together with an error.
func (s *State) Policies(ctx context.Context) (all []Policy, err error) {
	var unreadable error
	_, err = s.ops.Since(ctx, "policy.*", 0, func(key string, entry kv.Entry) error {
		all = slices.DeleteFunc(all, func(older Policy) bool { return policyKey(older.Name) == key })
		p, err := decodePolicy(key, entry)
		unreadable = errors.Join(unreadable, err)
		if p.Name != "" {
			all = append(all, p)
		}
		return nil
	})
	slices.SortFunc(all, func(a, b Policy) int { return strings.Compare(a.Name, b.Name) })
	return all, errors.Join(err, unreadable)
}

// Write returns the checked write of p, for use in an atomic batch.
func (p Policy) Write() (kv.Write, error) {
	value, err := codec.JSON(storedPolicy{formatVersion, p.PolicyStatus})
	return kv.Update(policyKey(p.Name), value, p.revision), err
}

// PutPolicy writes a policy if it is still at its revision, and gives it at the new one.
func (s *State) PutPolicy(ctx context.Context, p Policy) (Policy, error) {
	write, err := p.Write()
	if err == nil {
		p.revision, err = s.ops.Commit(ctx, write)
	}
	return p, err
}

// RemovePolicy deletes a policy if it is still at its revision.
func (s *State) RemovePolicy(ctx context.Context, name string, p Policy) error {
	return s.ops.DeleteForGood(ctx, policyKey(name), p.revision)
}
