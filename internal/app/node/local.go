package node

import (
	"errors"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/services/planner"
)

// LocalName is the name of the executor of a cluster that lives in one process.
const LocalName = "local"

// LocalBucket returns the bucket of the store at path in a private cluster.
func LocalBucket(path string) messages.Bucket {
	return messages.Bucket{Database: LocalName, Table: "stores", Name: text.Printable(path)}
}

// StartLocal starts the planner, the tracker and the executor of a private cluster, and
// returns a client once the executor is ready. addStores gives the executor its stores before
// it runs.
func (n *Node) StartLocal(layout store.Layout, addStores func(*executor.Executor) error) (*client.Client, error) {
	if err := errors.Join(n.startPlanner(planner.Config{Layout: layout}), n.startTracker()); err != nil {
		return nil, err
	}
	exec, err := n.newExecutor(LocalName)
	if err != nil {
		return nil, err
	}
	if err := addStores(exec); err != nil {
		return nil, err
	}
	n.startExecutor(exec)
	if err := exec.WaitReady(n.ctx); err != nil {
		return nil, err
	}
	nc, err := n.connect("cli")
	if err != nil {
		return nil, err
	}
	return client.New(nc)
}
