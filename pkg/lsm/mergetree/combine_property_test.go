package mergetree_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

// combiningOptions returns random options that the simpleEngine knows.
func combiningOptions(random *rand.Rand) string {
	one := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	base := one("merge-engine=aggregation", "merge-engine=aggregation aggregation.remove-record-on-delete=true",
		"merge-engine=aggregation sequence.field=s", "merge-engine=partial-update partial-update.remove-record-on-delete=true",
		"merge-engine=partial-update partial-update.remove-record-on-delete=true sequence.field=s", "merge-engine=partial-update fields.g.sequence-group=a,b",
		"merge-engine=partial-update fields.g.sequence-group=a,b partial-update.remove-record-on-sequence-group=g")
	options := base
	for _, name := range []string{"a", "b"} {
		function := one("", "sum", "product", "min", "max", "last_value", "last_non_null_value", "first_value", "first_non_null_value", "listagg")
		// With a sequence.field, the simple engine would leave out other rows of a product than the tree does.
		if function == "" || strings.Contains(base, "partial-update.remove-record-on-delete") ||
			strings.Contains(base, "sequence.field") && (function == "listagg" || function == "product") {
			continue
		}
		options += " fields." + name + ".aggregate-function=" + function
		if !strings.Contains(base, "aggregation.remove") && random.IntN(3) > 0 {
			options += " fields." + name + ".ignore-retract=true"
		}
	}
	return options + " " + one("", "changelog-producer=input", "changelog-producer=lookup", "changelog-producer=lookup deletion-vectors.enabled=true",
		"changelog-producer=lookup changelog-producer.row-deduplicate=true", "changelog-producer=full-compaction full-compaction.delta-commits=2", "deletion-vectors.enabled=true") +
		fmt.Sprint(" num-sorted-run.compaction-trigger=", 1+random.IntN(4), " num-levels=", 2+random.IntN(4), " ", one("", "write-buffer-size=1kb"))
}

// combiningModel applies random operations to a tree, and keeps a log of the rows that it has accepted.
type combiningModel struct {
	*rig
	options string
	random  *rand.Rand
	// log holds one row at each position from 1.
	log  []row.Row
	rows map[string][]fieldRow
	// stopJob ends the paced job that runs beside the other operations. It is nil if there is none.
	stopJob func()
}

func TestAReadEqualsApplyingAllRowsInOrder(t *testing.T) {
	for seed := range 2 * *seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 1))
			options := combiningOptions(random)
			t.Log(options)
			m := &combiningModel{rig: newRig(t, options), options: options, random: random, rows: map[string][]fieldRow{}}
			m.config.FollowFlushes = true
			m.reopen()
			for range 60 {
				m.step()
			}
			m.endJob()
			testutil.Must(t, errors.Join(m.Sync(ctx), m.Writer.Compact(ctx, true), m.Sync(ctx)))
			snapshot := m.commit(math.MaxInt64)
			if leftOut := m.check(); snapshot.LeftOut().Rows != leftOut {
				t.Errorf("got %+v, want %d rows left out", snapshot.LeftOut(), leftOut)
			}
			m.checkChangelog()
		})
	}
}

func (m *combiningModel) step() {
	var err error
	switch n := m.random.IntN(22); {
	case n < 9:
		m.write()
	case n < 12:
		m.check()
	case n < 15:
		err = m.Flush(ctx)
	case n < 16:
		err = errors.Join(m.Sync(ctx), m.Writer.Compact(ctx, m.random.IntN(2) == 0))
	case n < 17:
		m.endJob()
		_, err = m.Tree.Compact(ctx, store.Request{Mode: store.Optimize, Verify: true})
	case n < 19:
		m.commit(m.random.Int64N(10))
	case n < 21:
		m.startJob()
	default:
		m.failOver()
	}
	testutil.Must(m.t, err)
}

// startJob starts a job with a rate. At the lower rate it lasts until the tree lifts that or is closed.
func (m *combiningModel) startJob() {
	m.endJob()
	req := store.Request{Mode: store.Optimize, Rate: []int64{1, 1 << 20}[m.random.IntN(2)]}
	if m.random.IntN(3) == 0 {
		req.Mode = store.Migrate
		req.Layout.Compression = []store.Compression{store.Snappy, store.NoCompression}[m.random.IntN(2)]
	}
	jobCtx, cancel := context.WithCancel(ctx)
	ended := m.startAtRate(jobCtx, req)
	m.stopJob = func() {
		cancel()
		if err := <-ended; !errors.Is(err, context.Canceled) && !errors.Is(err, store.CodeClosed) {
			testutil.Must(m.t, err)
		}
	}
}

func (m *combiningModel) endJob() {
	if m.stopJob != nil {
		m.stopJob()
		m.stopJob = nil
	}
}

// failOver loses what is not committed, and replays the log from the snapshot's position.
func (m *combiningModel) failOver() {
	m.reopen()
	commit := m.committed()
	defer commit.Close()
	for position := commit.Snapshot.Position() + 1; position <= uint64(len(m.log)); position++ {
		testutil.Must(m.t, m.WriteAt(ctx, position, m.log[position-1]))
	}
}

func (m *combiningModel) write() {
	for range 1 + m.random.IntN(25) {
		given := fieldRow{value: fields{}}
		if m.random.IntN(3) == 0 {
			given.kind = row.Kind(m.random.IntN(4))
		}
		for _, name := range []string{"a", "b", "c", "g", "s"} {
			if value := m.valueOf(name); name == "s" || m.random.IntN(4) > 0 {
				given.value[name] = value
			}
		}
		key := fmt.Sprint("k", m.random.IntN(1+m.random.IntN(12)))
		r := row.Row{Kind: given.kind, Key: []byte(key), Value: testutil.Value(codec.Pack(given.value))(m.t)}
		err := m.WriteAt(ctx, uint64(len(m.log)+1), r)
		if err != nil && strings.Contains(err.Error(), "cannot retract") {
			continue
		}
		testutil.Must(m.t, err)
		m.log = append(m.log, r)
		m.rows[key] = append(m.rows[key], given)
	}
}

func (m *combiningModel) valueOf(name string) any {
	switch n := m.random.Int64N(12); {
	case n == 0:
		return nil
	case name == "g" || name == "s":
		return n + int64(len(m.log)/20)
	case m.config.Options["fields."+name+".aggregate-function"] == "listagg":
		return fmt.Sprint("t", n)
	case n == 1 && m.config.Options["sequence.field"] == "":
		return int64(math.MaxInt64 - 20)
	default:
		return n - 4
	}
}

// shown returns a document as text, without its nulls.
func (r *rig) shown(document []byte) string {
	value := fields{}
	for name, field := range testutil.Value(codec.Unpack[fields](document))(r.t) {
		if field != nil {
			value[name] = field
		}
	}
	return fmt.Sprint(value)
}

func (r *rig) allShown(documents content) content {
	all := content{}
	for key, document := range documents {
		all[key] = r.shown([]byte(document))
	}
	return all
}

// check compares a scan and each read with the simple engine, and returns how many rows that leaves out.
func (m *combiningModel) check() (leftOut int64) {
	want := content{}
	read := content{}
	for key, rows := range m.rows {
		value, failed := resultOf(m.config.Options, rows)
		leftOut += failed
		if value != nil {
			want[key] = fmt.Sprint(value)
		}
		got, found, err := m.Get([]byte(key))
		testutil.Must(m.t, err)
		if found {
			read[key] = string(got)
		}
	}
	m.want("the reads", m.allShown(read), want)
	m.want("the scan", m.content(), read)
	return leftOut
}

// checkChangelog replays the changelog. That of the input producer goes into a tree with the same options.
func (m *combiningModel) checkChangelog() {
	commit := m.committed()
	defer commit.Close()
	producer := m.config.Options["changelog-producer"]
	second := newRig(m.t, m.options)
	replica := content{}
	for change, err := range commit.Changelog(ctx, 0) {
		testutil.Must(m.t, err)
		old, exists := replica[string(change.Key)]
		switch {
		case producer == "input":
			testutil.Must(m.t, second.Write(ctx, change.Row))
		case producer != "" && (exists != change.Kind.Retracts() || exists && m.shown([]byte(old)) != m.shown(change.Value)):
			m.t.Fatalf("%s %s %s does not follow %q", change.Kind, change.Key, m.shown(change.Value), old)
		case change.Kind.Retracts():
			delete(replica, string(change.Key))
		default:
			replica[string(change.Key)] = string(change.Value)
		}
	}
	if producer == "input" {
		replica = second.content()
	}
	m.want("the replayed changelog", m.allShown(replica), m.allShown(m.content()))
}
