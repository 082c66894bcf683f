package state

import (
	"context"

	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/pkg/messages"
)

// GroupMembers returns the buckets that an executor last registered as members of replica
// groups. It is for the holder of the executor's lease, under which the list cannot change.
func (s *State) GroupMembers(ctx context.Context, executor string) ([]messages.Bucket, error) {
	inventory, _, err := read[Inventory](ctx, s.Cluster.Bucket, inventoryKey(executor))
	if inventory == nil {
		return nil, err
	}
	stores, err := getObject[[]plan.Entry](ctx, s, inventory.Object, inventory.Digest)
	var members []messages.Bucket
	for _, entry := range stores {
		if entry.Group != "" {
			members = append(members, entry.Bucket)
		}
	}
	return members, err
}
