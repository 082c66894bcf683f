// Package compose tests the cluster of compose.yaml, in containers of its own.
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
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/streams"
)

type project struct {
	*testing.T
	command, env, urls []string
}

func up(t *testing.T) *project {
	tool := strings.Fields(os.Getenv("TAMP_COMPOSE"))
	if len(tool) == 0 {
		t.Skip("`make test-compose` runs this")
	}
	p := &project{T: t, env: os.Environ()}
	p.command = slices.Concat(tool, []string{"-f", "../../compose.yaml", "-p", "tamptest" + strings.ToLower(rand.Text()[:8])})
	for node := 1; node <= 3; node++ {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		p.check(err)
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

func (p *project) check(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p *project) run(args ...string) string {
	p.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, p.command[0], slices.Concat(p.command[1:], args)...)
	var stderr strings.Builder
	cmd.Env, cmd.Stderr = p.env, &stderr
	out, err := cmd.Output()
	if err != nil {
		p.Fatalf("%v: %v\n%s%s", args, err, out, stderr.String())
	}
	return string(out)
}

func (p *project) contents() (all string) {
	for executor := 1; executor <= 3; executor++ {
		all += p.run("exec", "-T", fmt.Sprint("executor-", executor), "/kit", "digest", "/data/stores")
	}
	return all
}

const sampleRows = `coffee {"cents":400}, soup {"cents":650}, tea {"cents":375}`

// sampleTable gives the rows of the hosted table, or why it cannot be read.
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
	p := up(t)
	p.run("up", "--detach")
	nc, err := nats.Connect(strings.Join(p.urls, ","), nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond))
	p.check(err)
	defer nc.Close()
	c, err := client.New(nc)
	p.check(err)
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
	p.check(err)
	records, err := js.Stream(t.Context(), "KV_"+streams.Ops)
	p.check(err)
	before := p.contents()

	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	op, err := c.Compact(ctx, messages.CompactRequest{Scope: messages.Scope{Database: "shop"}, Verify: true, Rate: 300_000})
	p.check(err)
	killed, lost := false, false
	for op, err = range c.Watch(ctx, op.ID) {
		p.check(err)
		if !killed && op.Buckets.Succeeded > 0 && slices.ContainsFunc(op.Jobs, func(j messages.Job) bool { return j.Executor == "executor-2" }) {
			killed = true
			p.run("kill", records.CachedInfo().Cluster.Leader, leader.Host, "executor-2")
		}
		// The executor returns only once the new planner has found it gone.
		if killed && !lost && slices.ContainsFunc(op.Waits, func(w messages.Wait) bool { return w.Executor == "executor-2" }) {
			lost = true
			p.check(exec.CommandContext(ctx, "docker", "start", strings.TrimSpace(p.run("ps", "--all", "--quiet", "executor-2"))).Run())
		}
	}
	if op.State != messages.Succeeded || op.Buckets != (messages.Counts{Total: 12, Succeeded: 12}) || !lost || op.Fold.Epoch <= leader.Epoch {
		t.Fatalf("got %+v", op)
	}
	var freed int64
	for result, err := range c.Buckets(ctx, op.ID) {
		p.check(err)
		freed += result.Result.Freed()
	}
	if freed <= 0 || freed != op.Bytes.Before-op.Bytes.After {
		t.Errorf("the buckets freed %d bytes, and the record has %+v", freed, op.Bytes)
	}
	if after := p.contents(); after != before || strings.Count(before, "\n") != 12 {
		t.Errorf("the content went from\n%sto\n%s", before, after)
	}
	if rows := p.sampleTable(c); rows != sampleRows {
		t.Errorf("the sample table went from %s to %s", sampleRows, rows)
	}
}
