//go:build unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// replicas is a cluster whose executors hold the members of the replica group g.
type replicas struct {
	hookedService
	t *testing.T
}

func newReplicas(t *testing.T, stores ...string) replicas {
	t.Helper()
	t.Parallel()
	r := replicas{newHookedService(t), t}
	r.env = append(r.env, "NATS_URL="+natstest.Single(t).URL())
	for _, name := range stores {
		bloatedStore(t, demo.Bolt, r.dir, name)
	}
	r.start(t, "serve", "tracker")
	r.start(t, "serve", "planner").awaitOutput("leading")
	return r
}

// serve starts an executor whose stores are in the table named after it. Each stop
// notes that name.
func (r replicas) serve(id, path string, keys ...string) *process {
	r.t.Helper()
	file := r.write(r.t, id+".yaml", fmt.Sprintf("id: %s\nno-tables: true\nstore:\n- table: db.%[1]s\n  path: %s\n  group: g\n"+
		"  stop: echo %[1]s >>steps\n  start: 'true'\n  %[3]s\n", id, path, strings.Join(keys, "\n  ")))
	p := r.start(r.t, "serve", "executor", "--config", file)
	p.awaitOutput("msg=ready")
	return p
}

// hide moves a store away until the returned function is called, or the test ends.
func (r replicas) hide(name string) (restore func()) {
	r.t.Helper()
	path := filepath.Join(r.dir, name)
	hidden := filepath.Join(r.dir, "hidden-"+name)
	testutil.Must(r.t, os.Rename(path, hidden))
	restore = func() {
		if _, err := os.Stat(hidden); err == nil {
			testutil.Must(r.t, os.RemoveAll(path))
			testutil.Must(r.t, os.Rename(hidden, path))
		}
	}
	r.t.Cleanup(restore)
	return restore
}

// requireWait shows that an operation waits for the reason given and stops no service. It
// then cancels the operation, and gives its id.
func (r replicas) requireWait(reason string, args ...string) string {
	r.t.Helper()
	before := r.read("steps")
	p := r.start(r.t, append([]string{"compact"}, args...)...)
	p.awaitOutput("waiting: the member of replica group g on " + reason)
	id := p.awaitOutput(`operation (\w+):`)
	r.run(r.t, 0, "cancel", id)
	equal(r.t, "the services stopped", r.read("steps"), before)
	return id
}

// missingReason is the reason to wait for a store of executor m1 that is missing.
func (r replicas) missingReason(name string) string {
	return "m1 is down: " + regexp.QuoteMeta(filepath.Join(r.dir, name)) + ": .*configuration.*tamp forget"
}

func TestAMemberWhoseStoreVanishesHoldsItsGroup(t *testing.T) {
	r := newReplicas(t, "one", "two")
	first := r.serve("m1", "one")
	r.serve("m2", "two")
	restore := r.hide("one")
	first.awaitOutput("a member is missing")
	id := r.requireWait(r.missingReason("one"), "--cluster", "--keep-going")
	r.requireWait(r.missingReason("one"), "--retry", id)
	r.requireWait(r.missingReason("one"), "--database=db", "--table=m2")
	r.requireWait(r.missingReason("one"), "--cluster", "--executor=m2")
	failure := decode[record](r.run(t, 1, "compact", "--cluster", "--json")).Errors[0]
	if path := filepath.Join(r.dir, "one"); failure.Code != store.CodeNotFound || !strings.Contains(failure.Message, path) {
		t.Errorf("the member's own job gives %+v, want not_found with %s", failure, path)
	}

	first.signal(syscall.SIGTERM).awaitExit(0)
	r.requireWait("m1 is down", "--cluster", "--executor=m2")
	// This executor has never seen the store, and finds an empty mount point.
	r.run(t, 0, "forget", "m1")
	testutil.Must(t, os.Mkdir(filepath.Join(r.dir, "one"), 0o700))
	r.serve("m1", "one")
	r.requireWait(r.missingReason("one"), "--cluster", "--executor=m2")

	restore()
	r.run(t, 0, "compact", "--cluster")
	equal(t, "the services stopped", len(strings.Fields(r.read("steps"))), 2)
}

func TestAMissingMatchOfAGlobStaysAMemberUntilTheOperatorEndsThat(t *testing.T) {
	r := newReplicas(t, "copy-a", "copy-b", "copy-c", "other")
	r.write(t, "copy-notes.txt", "This was never a store.")
	r.serve("m2", "other")
	r.serve("m1", "copy-*").signal(syscall.SIGTERM).awaitExit(0)
	r.hide("copy-c")
	first := r.serve("m1", "copy-*")
	r.requireWait(r.missingReason("copy-c"), "--cluster", "--keep-going")

	first.signal(syscall.SIGTERM).awaitExit(0)
	first = r.serve("m1", "copy-[ab]")
	equal(t, "counts", decode[record](r.run(t, 0, "compact", "--cluster", "--json")).Buckets, messages.Counts{Total: 3, Succeeded: 3})

	first.signal(syscall.SIGTERM).awaitExit(0)
	r.hide("copy-b")
	r.run(t, 0, "forget", "m1")
	r.serve("m1", "copy-[ab]")
	equal(t, "counts", decode[record](r.run(t, 0, "compact", "--cluster", "--json")).Buckets, messages.Counts{Total: 2, Succeeded: 2})
}

func TestAGlobThatHasFoundNoMemberHoldsItsGroup(t *testing.T) {
	r := newReplicas(t, "copy-a", "other")
	restore := r.hide("copy-a")
	first := r.serve("m1", "copy-*")
	r.serve("m2", "other")
	r.requireWait(r.missingReason("copy-*"), "--cluster", "--executor=m2")
	restore()
	first.awaitOutput(`(?s)store is gone.*msg=registered [^\n]*stores=1\n`)
	equal(t, "counts", decode[record](r.run(t, 0, "compact", "--cluster", "--json")).Buckets, messages.Counts{Total: 2, Succeeded: 2})
}

func TestAWiderGlobDoesNotTakeAMemberOutOfItsGroup(t *testing.T) {
	r := newReplicas(t, "one", "two")
	file := r.write(t, "m1.yaml", "id: m1\nno-tables: true\nstore:\n- db.all=o*\n- {table: db.m1, path: one, group: g, ready: 'false'}\n")
	r.start(t, "serve", "executor", "--config", file).awaitOutput("msg=ready")
	r.serve("m2", "two")
	r.requireWait("m1 is unhealthy", "--cluster", "--executor=m2")
}

func TestALeadsCommandThatPassesNowhereIsAWarning(t *testing.T) {
	r := newReplicas(t, "one", "two")
	first := r.serve("m1", "one", "leads: test -e m1-leads")
	r.serve("m2", "two", "leads: 'false'")
	const warning = "warning: the leads check passed on no member of replica group g"
	r.run(t, 0, "compact", "--cluster").awaitOutput("one on m1: " + warning)
	first.awaitOutput(`level=WARN msg="the leads check passes on no member`)

	r.write(t, "m1-leads", "")
	r.write(t, "steps", "")
	equal(t, "warned of a group that has a leader", strings.Contains(r.run(t, 0, "compact", "--cluster").stdout.String(), warning), false)
	equal(t, "the order", r.read("steps"), "m2 m1")
}
