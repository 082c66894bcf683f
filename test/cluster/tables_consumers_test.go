package cluster

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/internal/tablehost"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/streams"
)

var audit = client.ChangelogOptions{Consumer: "audit"}

// consume replays at most n batches of a consumer, and leaves the loop at the next. It reports
// whether there was one.
func (t *table) consume(onto rows, opts client.ChangelogOptions, n int) (more bool) {
	t.r.Helper()
	for changes, err := range t.Changes(t.r.Context(), opts) {
		t.r.check(err)
		if n == 0 {
			return true
		}
		n--
		t.replay(onto, collected(changes.Rows))
	}
	return false
}

// consumeAndStop replays one batch of a consumer, and then stops as a reader does at a signal. It reports
// whether there was one.
func (t *table) consumeAndStop(onto rows, opts client.ChangelogOptions) (found bool) {
	t.r.Helper()
	ctx, cancel := context.WithCancel(t.r.Context())
	defer cancel()
	for changes, err := range t.Changes(ctx, opts) {
		if !errors.Is(err, context.Canceled) {
			t.r.check(err)
			t.replay(onto, collected(changes.Rows))
			found = true
		}
		cancel()
	}
	return found
}

// catchUp commits, and checks that the rest of a consumer's changes make replica equal to the table.
func (t *table) catchUp(replica rows, opts client.ChangelogOptions) {
	t.r.Helper()
	t.commit()
	t.replay(replica, t.Changelog(t.r.Context(), opts))
	if !maps.Equal(replica, t.want) {
		t.r.Fatalf("the consumer has %d rows, want %d: %.500v", len(replica), len(t.want), fmt.Sprint(replica))
	}
}

func (t *table) consumers() []messages.ConsumerStatus {
	return testutil.Value(t.r.client.DescribeTable(t.r.Context(), orders))(t.r).Consumers
}

// awaitRetained waits until the changelog stream has so many messages of rows.
func (t *table) awaitRetained(want uint64) {
	t.r.Helper()
	id := t.Definition().ID
	stream := testutil.Value(t.r.js.Stream(t.r.Context(), streams.Changelog(id)))(t.r)
	natstest.Eventually(t.r.T, fmt.Sprint(want, " messages of rows"), func() bool {
		var count uint64
		for _, n := range testutil.Value(stream.Info(t.r.Context(), jetstream.WithSubjectFilter(catalog.AllChangelog(id))))(t.r).State.Subjects {
			count += n
		}
		return count == want
	})
}

// bulky is generation with rows of 20 KB, so that a bucket's snapshot takes several pages.
func bulky(n int) []messages.Row {
	all := generation(n, 0)
	for i := range all {
		if all[i].Value != nil {
			all[i].Value = fmt.Appendf(nil, `"%s"`, strings.Repeat("x", 20<<10))
		}
	}
	return all
}

func TestAConsumerAdvancesOnlyPastWhatItHasHandedOn(t *testing.T) {
	onBoth(t, func(r *rig) {
		reader := sdkmetric.NewManualReader()
		r.planner(planner.Config{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))})
		r.tableExecutor("a", tablehost.Config{})
		r.awaitPlanner()
		tb := r.table(1, "changelog-producer=lookup commit.interval=1h")
		wantLag := func(want int64) {
			r.Helper()
			got := tb.consumers()[0]
			gauge := r.gauge(reader, "tamp.consumer.lag_rows", attribute.String("consumer", "audit"))
			if got.Lag != want || gauge != want || got.Oldest.IsZero() != (want == 0) || got.Lost || got.Position == "" {
				r.Errorf("got %+v and the gauge %d, want a lag of %d", got, gauge, want)
			}
		}
		replica := rows{}
		tb.write(upsert("a", 1))
		tb.catchUp(replica, audit)
		wantLag(0)
		tb.write(upsert("a", 2), upsert("b", 2))
		tb.commit()
		tb.write(upsert("c", 3))
		tb.commit()
		for _, err := range tb.Changelog(r.Context(), audit) {
			r.check(err)
			break
		}
		wantLag(4)
		// A reader that is cancelled after a batch has still stored its position.
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		for changes, err := range tb.Changes(ctx, audit) {
			if err != nil || ctx.Err() != nil {
				break
			}
			tb.replay(replica, collected(changes.Rows))
			cancel()
		}
		wantLag(1)
		tb.catchUp(replica, audit)
		r.wantFailure(firstError(tb.Changelog(r.Context(), client.ChangelogOptions{Consumer: "audit", Unnamed: true})), store.CodeInvalid, "reads all partitions")
		r.wantFailure(firstError(tb.Changelog(r.Context(), client.ChangelogOptions{Consumer: "audit", After: tb.consumers()[0].Position})), store.CodeInvalid, "its own position")

		// interrupt makes a change to the consumer while a reader has a batch in hand.
		interrupt := func(change func()) error {
			tb.write(upsert(fmt.Sprint(len(tb.want)), 1))
			tb.commit()
			next, stop := iter.Pull2(tb.Changes(r.Context(), audit))
			defer stop()
			_, err, _ := next()
			r.check(err)
			change()
			_, err, _ = next()
			return err
		}
		r.wantFailure(interrupt(func() { tb.catchUp(replica, audit) }), store.CodeInvalid, "taken over")
		r.wantFailure(interrupt(func() { r.check(r.client.DropConsumer(r.Context(), orders, "audit")) }), store.CodeNotFound, "has been deleted")
		if got := tb.consumers(); len(got) > 0 {
			r.Errorf("got %+v, want no consumer", got)
		}
		tb.catchUp(rows{}, audit)
	})
}

func TestAConsumerResumesInsideItsSnapshotWhileWritesGoOn(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		r.tableExecutor("a", tablehost.Config{})
		tb := r.table(2, "changelog-producer=lookup commit.interval=1h")
		tb.write(bulky(130)...)
		tb.commit()
		replica := rows{}
		for version := 1; version < 8 && tb.consumeAndStop(replica, audit); version++ {
			if got := tb.consumers()[0]; version < 4 && got.Position != "" {
				r.Fatalf("got %+v, want a consumer that is still in its snapshots", got)
			}
			// These keys lie on both sides of the one that the consumer has reached.
			for i, next := range generation(140, version) {
				if i%5 == version%5 {
					tb.write(next)
				}
			}
			tb.commit()
		}
		tb.catchUp(replica, audit)
	})
}

func TestAConsumerThatDiesInsideItsSnapshotMissesNoDelete(t *testing.T) {
	r := singleNodeRig(t)
	r.tableExecutor("a", tablehost.Config{})
	tb := r.table(1, "changelog-producer=lookup commit.interval=1h")
	tb.write(bulky(130)...)
	tb.commit()
	replica := rows{}
	for attempt := range 3 {
		if attempt == 2 {
			tb.consumeAndStop(replica, audit)
		}
		for changes, err := range tb.Changes(r.Context(), audit) {
			r.check(err)
			handedOn := changes.Rows[0]
			replica.apply(handedOn)
			tb.write(messages.Row{Kind: row.Delete, Key: handedOn.Key})
			break
		}
		tb.commit()
	}
	for each, err := range tb.Changelog(r.Context(), audit) {
		r.check(err)
		replica.apply(each)
	}
	tb.catchUp(replica, audit)
}

func TestAReaderGoesOnInItsSnapshotAfterAFailover(t *testing.T) {
	r := singleNodeRig(t)
	a := r.tableExecutor("a", tablehost.Config{})
	tb := r.table(1, "changelog-producer=lookup commit.interval=1h")
	tb.write(bulky(120)...)
	tb.commit()
	replica := rows{}
	position := ""
	for changes, err := range tb.Changes(r.Context(), client.ChangelogOptions{}) {
		r.check(err)
		if len(replica) == 0 {
			a.stop()
			r.tableExecutor("b", tablehost.Config{})
			tb.write(generation(120, 1)...)
			tb.commit()
		}
		position = tb.replay(replica, collected(changes.Rows))
	}
	tb.catchUp(replica, client.ChangelogOptions{After: position})
}

func TestAConsumerGetsNoDeleteOfARowThatItNeverGot(t *testing.T) {
	r := singleNodeRig(t)
	r.tableExecutor("a", tablehost.Config{})
	tb := r.table(1, "changelog-producer=lookup commit.interval=1h")
	tb.write(within("half read", bulky(60)...)...)
	tb.write(within("not read", generation(10, 0)...)...)
	tb.commit()
	replica := rows{}
	tb.consumeAndStop(replica, audit)
	tb.dropPartition("half read")
	tb.dropPartition("not read")
	tb.write(within("created", upsert("k", 1))...)
	tb.catchUp(replica, audit)
	tb.write(within("not read", upsert("k", 1))...)
	tb.catchUp(replica, audit)
}

func TestRetentionKeepsWhatAConsumerHasNotRead(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		r.tableExecutor("a", tablehost.Config{})
		tb := r.table(1, "changelog-producer=lookup commit.interval=1h changelog.time-retained=1s")
		replica := rows{}
		tb.catchUp(replica, audit)
		for version := range 3 {
			tb.write(upsert("k", version))
			tb.commit()
		}
		// Once the message that has been read is gone, the other two are past their age too.
		r.sleep(time.Second)
		tb.consume(replica, audit, 1)
		tb.awaitRetained(2)
		tb.catchUp(replica, audit)

		tb.write(upsert("k", 3))
		tb.commit()
		r.check(r.client.DropConsumer(r.Context(), orders, "audit"))
		tb.awaitRetained(0)
		// The cursor has outlived the changes of the age limit.
		tb.write(upsert("k", 4))
		tb.catchUp(rows{}, audit)
	})
}

func TestTheSizeLimitComesBeforeAConsumer(t *testing.T) {
	r := singleNodeRig(t)
	r.tableExecutor("a", tablehost.Config{})
	tb := r.table(1, "changelog-producer=lookup commit.interval=1h changelog.size-retained=1mb")
	tb.catchUp(rows{}, audit)
	tb.write(bulky(100)...)
	tb.commit()
	// A commit does not wait for the old changes to be deleted.
	natstest.Eventually(t, "lost changes and a lag", func() bool {
		got := tb.consumers()[0]
		return got.Lost && got.Lag > 0
	})
	r.wantFailure(firstError(tb.Changelog(r.Context(), audit)), store.CodeNotFound, "delete the consumer")
	r.check(r.client.DropConsumer(r.Context(), orders, "audit"))
	tb.catchUp(rows{}, audit)
}

func TestAQuietPartitionOutlivesTheChangesOfAnother(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		r.tableExecutor("a", tablehost.Config{})
		tb := r.table(1, "changelog-producer=lookup commit.interval=1h")
		change := func(partition, key string) {
			tb.write(within(partition, upsert(key, 1))...)
			tb.commit()
		}
		change("quiet", "a")
		position := tb.replay(rows{}, tb.Changelog(r.Context(), client.ChangelogOptions{Partition: "quiet"}))
		after := func(partition string) iter.Seq2[messages.Row, error] {
			return tb.Changelog(r.Context(), client.ChangelogOptions{Partition: partition, After: position})
		}
		ageOut := func() {
			testutil.Value(r.alter("changelog.time-retained=1s", ""))(r)
			tb.awaitRetained(0)
			testutil.Value(r.alter("changelog.time-retained=", ""))(r)
		}
		change("busy", "b")
		ageOut()
		r.wantKeys("nothing new", after("quiet"), "")
		change("busy", "c")
		change("quiet", "d")
		r.wantKeys("a change after the gap", after("quiet"), "d")
		r.wantFailure(firstError(after("busy")), store.CodeNotFound, "aged out")
		r.wantFailure(firstError(after("")), store.CodeNotFound, "aged out")
		stream := testutil.Value(r.js.Stream(r.Context(), streams.Changelog(tb.Definition().ID)))(r)
		r.check(stream.Purge(r.Context(), jetstream.WithPurgeSubject(catalog.AllChangelog(tb.Definition().ID))))
		r.wantFailure(firstError(after("quiet")), store.CodeNotFound, "aged out")
		change("quiet", "e")
		r.wantFailure(firstError(after("quiet")), store.CodeNotFound, "aged out")
	})
}

func TestTheShippedRolesAllowChangesAndConsumers(t *testing.T) {
	t.Parallel()
	config := string(testutil.Value(os.ReadFile("../../deploy/nats/permissions.conf"))(t)) + "accounts { shop { jetstream: enabled, users: [\n"
	for role := range strings.FieldsSeq("viewer operator application executor control") {
		config += fmt.Sprintf("{user: %s, password: test, permissions: $TAMP_%s}\n", role, strings.ToUpper(role))
	}
	path := filepath.Join(t.TempDir(), "server.conf")
	testutil.Must(t, os.WriteFile(path, []byte(config+"]}}\n"), 0o600))
	n := natstest.Single(t, func(opts *server.Options) { testutil.Must(t, opts.ProcessConfigFile(path)) })
	as := func(role string) *rig {
		refused := nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { t.Errorf("the role %s meets %v", role, err) })
		return newRig(t, n, nats.UserInfo(role, "test"), nats.CustomInboxPrefix("_INBOX."+role), refused)
	}
	operator, application := as("operator"), as("application")
	as("control").planner(planner.Config{})
	as("executor").tableExecutor("a", tablehost.Config{})
	operator.awaitPlanner()
	operator.table(1, "changelog-producer=lookup")
	tb := &table{Table: testutil.Value(application.client.Table(t.Context(), orders))(t), r: application, want: rows{}}
	tb.write(within("p", upsert("k", 1))...)
	replica := rows{}
	tb.catchUp(replica, audit)
	application.converse([][3]string{{"delete", `,"key":"k"`, `{"written":1}`}})
	testutil.Value(operator.alter("commit.size=1mb", ""))(t)
	operator.check(operator.client.DropPartition(t.Context(), messages.Partition{TableName: orders, Partition: "p"}))
	tb.forget("p")
	tb.catchUp(replica, audit)
	operator.check(operator.client.DropConsumer(t.Context(), orders, "audit"))
}
