// Package compose checks that the cluster of compose.yaml finishes an operation, and keeps
// its data, when a NATS node, the leading planner and an executor are killed.
//
// It starts a second copy of that cluster in containers of its own, and needs Docker. Run it
// with `make test-compose`.
package compose

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/streams"
)

// project is a Compose project with a name and ports of its own.
type project struct {
	*testing.T
	command, env, urls []string
}

// newProject prepares a project, and removes it when the test ends. It skips the test
// unless TAMP_COMPOSE names the Compose command.
func newProject(t *testing.T) *project {
	tool := strings.Fields(os.Getenv("TAMP_COMPOSE"))
	if len(tool) == 0 {
		t.Skip("`make test-compose` runs this")
	}
	p := &project{T: t, env: os.Environ()}
	p.command = slices.Concat(tool, []string{"-f", "../../compose.yaml", "-p", "tamptest" + strings.ToLower(rand.Text()[:8])})
	for node := 1; node <= 3; node++ {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		testutil.Must(p, err)
		defer free.Close() //nolint:errcheck // held until all three differ
		p.env = append(p.env, fmt.Sprintf("TAMP_PORT_%d=%d", node, free.Addr().(*net.TCPAddr).Port))
		p.urls = append(p.urls, "nats://"+free.Addr().String())
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(p.run("logs", "--no-color", "--tail", "40"))
		}
		p.run("down", "--volumes", "--timeout", "5")
	})
	return p
}

// run runs a Compose command, and returns its standard output.
func (p *project) run(args ...string) string {
	p.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, p.command[0], slices.Concat(p.command[1:], args)...)
	var stderr strings.Builder
	cmd.Env = p.env
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		p.Fatalf("%v: %v\n%s%s", args, err, out, stderr.String())
	}
	return string(out)
}

// storeDigests returns a line for each sample store, with a digest of its content.
func (p *project) storeDigests() (all string) {
	for executor := 1; executor <= 3; executor++ {
		all += p.run("exec", "-T", fmt.Sprint("executor-", executor), "/kit", "digest", "/data/stores")
	}
	return all
}

const sampleRows = `coffee {"cents":400}, soup {"cents":650}, tea {"cents":375}`

// sampleTable returns the rows of the hosted table, or the error that kept it from being
// read.
func (p *project) sampleTable(c *client.Client) string {
	table, err := c.Table(p.Context(), demo.Menu.TableName)
	if err != nil {
		return err.Error()
	}
	var rows []string
	for each, err := range table.Scan(p.Context(), client.ScanOptions{}) {
		if err != nil {
			return err.Error()
		}
		rows = append(rows, each.Key+" "+string(each.Value))
	}
	return strings.Join(rows, ", ")
}

func TestAnOperationOutlivesANATSNodeThePlannerAndAnExecutor(t *testing.T) {
	p := newProject(t)
	p.run("up", "--detach")
	nc, err := nats.Connect(strings.Join(p.urls, ","), nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond))
	testutil.Must(p, err)
	defer nc.Close()
	c, err := client.New(nc)
	testutil.Must(p, err)
	var status messages.Status
	natstest.Eventually(t, "every service", func() bool {
		status, err = c.Status(t.Context())
		return err == nil && len(status.Services) == 4 && len(status.Executors) == 3
	})
	natstest.Eventually(t, "the sample table, with a bucket on the executor to be killed", func() bool {
		table, err := c.DescribeTable(t.Context(), demo.Menu.TableName)
		return err == nil && p.sampleTable(c) == sampleRows &&
			slices.ContainsFunc(table.Hosted, func(b messages.HostedStatus) bool { return b.Leader == "executor-2" })
	})
	leader := status.Services[slices.IndexFunc(status.Services, func(s messages.ServiceStatus) bool { return s.Epoch > 0 })]
	js, err := jetstream.New(nc)
	testutil.Must(p, err)
	records, err := js.Stream(t.Context(), "KV_"+streams.Ops)
	testutil.Must(p, err)
	before := p.storeDigests()

	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	op, err := c.Compact(ctx, messages.CompactRequest{Scope: messages.Scope{Database: "shop"}, Verify: true, Rate: 300_000})
	testutil.Must(p, err)
	killed := false
	restarted := false
	for op, err = range c.Watch(ctx, op.ID) {
		testutil.Must(p, err)
		if !killed && op.Buckets.Succeeded > 0 && slices.ContainsFunc(op.Jobs, func(j messages.Job) bool { return j.Executor == "executor-2" }) {
			killed = true
			p.run("kill", records.CachedInfo().Cluster.Leader, leader.Host, "executor-2")
		}
		// The executor returns only once the new planner has found it gone.
		if killed && !restarted && slices.ContainsFunc(op.Waits, func(w messages.Wait) bool { return w.Executor == "executor-2" }) {
			restarted = true
			testutil.Must(p, exec.CommandContext(ctx, "docker", "start", strings.TrimSpace(p.run("ps", "--all", "--quiet", "executor-2"))).Run())
		}
	}
	if op.State != messages.Succeeded || op.Buckets != (messages.Counts{Total: 12, Succeeded: 12}) || !restarted || op.Fold.Epoch <= leader.Epoch {
		t.Fatalf("got %+v, want 12 successes under a new planner, after a wait for executor-2", op)
	}
	var freed int64
	for result, err := range c.Buckets(ctx, op.ID) {
		testutil.Must(p, err)
		freed += result.Result.Freed()
	}
	if freed <= 0 || freed != op.Bytes.Before-op.Bytes.After {
		t.Errorf("the buckets freed %d bytes, want a positive number that agrees with the record's %+v", freed, op.Bytes)
	}
	if after := p.storeDigests(); after != before || strings.Count(before, "\n") != 12 {
		t.Errorf("the stores hold\n%swant 12 stores that still hold\n%s", after, before)
	}
	if rows := p.sampleTable(c); rows != sampleRows {
		t.Errorf("the sample table has %s, want %s", rows, sampleRows)
	}
}
