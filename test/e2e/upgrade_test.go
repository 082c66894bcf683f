//go:build unix

package e2e

import (
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
)

// currentBinary is the name under which the tests find the tamp that is built from this tree.
const currentBinary = "tamp"

// upgradeBuckets counts the table's buckets and the two closed stores.
const upgradeBuckets = tableBuckets + 2

func TestUpgradeOneProcessAtATimeUnderWrites(t *testing.T) {
	released := os.Getenv("TAMP_TEST_RELEASED_BINARY")
	if released == "" {
		t.Skip("`make test-upgrade` runs this")
	}
	// The manual prescribes no order, so each role is upgraded both before and after the others.
	for name, order := range map[string][]string{
		"planners first":  {"planner-1", "planner-2", "tracker", "executor-1", "executor-2"},
		"executors first": {"executor-1", "executor-2", "tracker", "planner-1", "planner-2"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			upgradeInOrder(t, released, order)
		})
	}
}

// upgradeInOrder replaces the services of a released cluster, and requires that it works at every
// step, and keeps its rows, changelog positions, operations and policies.
func upgradeInOrder(t *testing.T, released string, order []string) {
	c := startReleasedCluster(t, released)
	ctx := t.Context()
	heads := watchHeads(t, c.nc)
	want := c.fillHeldBucket()
	c.runBinary(released, "policy", "set", "yearly", "--cluster", "--cron=@yearly")
	policies := decode[[]messages.PolicyStatus](c.runBinary(released, "policy", "list", "--json"))
	writers := startWriters(t, c.table)
	writers.advance()
	operations := []record{c.compactAll(released)}
	head := testutil.Value(collectRows(c.table.Changelog(ctx, client.ChangelogOptions{FromStart: true})))(t)

	for i, name := range order {
		c.services[name].signal(syscall.SIGTERM).awaitExit(0)
		writers.advance()
		c.serve(currentBinary, name)
		writers.advance()
		operations = append(operations, c.compactAll([]string{released, currentBinary}[i%2]))
	}

	writers.stopInto(want)
	c.runBinary(released, "table", "commit", orders.String())
	want.mustEqual(t, "the scan", c.table.Scan(ctx, client.ScanOptions{}))
	want.mustEqual(t, "the changelog from the snapshots", c.table.Changelog(ctx, client.ChangelogOptions{}))
	tail := testutil.Value(collectRows(c.table.Changelog(ctx, client.ChangelogOptions{After: head[len(head)-1].Position})))(t)
	want.mustEqual(t, "the changelog resumed at a position of the release", rowsOf(slices.Concat(head, tail)))
	for _, binary := range []string{released, currentBinary} {
		scanned := c.runBinary(binary, "table", "scan", orders.String()).stdout.String()
		equal(t, "the rows that "+binary+" scans", strings.Count(scanned, "\n"), len(want))
	}
	if heads.latest(0).Latest().ID == 0 {
		t.Error("no write of a bucket's head was seen, want each to have been checked")
	}
	for _, op := range operations {
		now := decode[record](c.runBinary(currentBinary, "get", string(op.ID), "--buckets", "--json"))
		if !reflect.DeepEqual(now, op) {
			t.Errorf("the record went from\n%+v to\n%+v", op, now)
		}
	}
	now := decode[[]messages.PolicyStatus](c.runBinary(currentBinary, "policy", "list", "--json"))
	if len(now) != 1 || !reflect.DeepEqual(now, policies) {
		t.Errorf("the policies went from\n%+v to\n%+v", policies, now)
	}
}

// mixedCluster is a cluster whose services can each run a different binary.
type mixedCluster struct {
	*hosting
	// arguments holds the command line of each service, which an upgrade leaves as it is.
	arguments map[string][]string
	services  map[string]*process
}

// startReleasedCluster starts the services from the released binary, with a table and two closed stores.
func startReleasedCluster(t *testing.T, released string) *mixedCluster {
	t.Helper()
	servers := natstest.Cluster(t)
	c := &mixedCluster{
		hosting:   &hosting{env: env{"NATS_URL=" + servers.URL()}, t: t, nc: servers.Connect(t)},
		arguments: map[string][]string{"planner-1": {"serve", "planner"}, "planner-2": {"serve", "planner"}, "tracker": {"serve", "tracker"}},
		services:  map[string]*process{},
	}
	for name, kind := range map[string]demo.Kind{"executor-1": demo.Pebble, "executor-2": demo.Bolt} {
		dir := t.TempDir()
		c.arguments[name] = []string{"serve", "executor", "--id", name, "--data", filepath.Join(dir, "data"),
			"--store", fmt.Sprintf("closed.%s=%s", kind, bloatedStore(t, kind, dir, "db"))}
	}
	for _, name := range []string{"planner-1", "planner-2", "tracker", "executor-1", "executor-2"} {
		c.serve(released, name)
	}
	c.runBinary(released, "table", "create", orders.String(), fmt.Sprint("--buckets=", tableBuckets),
		"--option=changelog-producer=lookup", "--option=commit.interval=1s")
	c.client = testutil.Value(client.New(c.nc))(t)
	c.table = testutil.Value(c.client.Table(t.Context(), orders))(t)
	c.awaitLeaders(2)
	return c
}

// serve starts a service from binary, and waits until it is up.
func (c *mixedCluster) serve(binary, name string) {
	c.t.Helper()
	c.services[name] = c.startBinary(c.t, binary, c.arguments[name]...)
	// A tracker logs nothing when it starts, and the next operation waits for it.
	if name != "tracker" {
		c.services[name].awaitOutput("leading|standing by|ready")
	}
}

// runBinary runs a command of binary, and requires that it succeeds.
func (c *mixedCluster) runBinary(binary string, args ...string) *process {
	c.t.Helper()
	return c.startBinary(c.t, binary, args...).awaitExit(0)
}

// compactAll has both executors lead buckets, and then compacts everything through binary's command line.
func (c *mixedCluster) compactAll(binary string) record {
	c.t.Helper()
	c.awaitLeaders(2)
	op := decode[record](c.runBinary(binary, "compact", "--cluster", "--mode=optimize", "--verify", "--json"))
	equal(c.t, "counts", op.Buckets, messages.Counts{Total: upgradeBuckets, Succeeded: upgradeBuckets})
	return op
}

func collectRows(rows iter.Seq2[messages.Row, error]) (all []messages.Row, _ error) {
	for r, err := range rows {
		if err != nil {
			return nil, err
		}
		all = append(all, r)
	}
	return all, nil
}

func rowsOf(all []messages.Row) iter.Seq2[messages.Row, error] {
	return func(yield func(messages.Row, error) bool) {
		for _, r := range all {
			if !yield(r, nil) {
				return
			}
		}
	}
}
