package planner

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/streams"
)

// retainPeriodically deletes the old changes of hosted tables, until ctx ends. NATS does that for a
// table without named consumers, through the stream's age limit. The stream of a table that has
// some has no age limit, and the planner deletes only what all of them have read.
func (l *leader) retainPeriodically(ctx context.Context) {
	for wait.Sleep(ctx, 2*service.PollInterval) == nil {
		var tables []messages.Table
		err := l.tableCatalog.inspect(ctx, func(m *catalog.Mirror) error {
			tables = sortedTables(m)
			return nil
		})
		for _, table := range tables {
			err = errors.Join(err, l.retain(ctx, table.TableName))
		}
		l.failures.Note(ctx, "cannot delete the old changes of hosted tables; trying again", err)
	}
}

// retain sets the age limit of one table's changelog, and deletes what its consumers no longer hold.
func (l *leader) retain(ctx context.Context, name messages.TableName) error {
	l.tableCatalog.changeMu.Lock()
	defer l.tableCatalog.changeMu.Unlock()
	// The copy needs no refresh, because altering a table and adding a consumer both refresh it.
	l.tableCatalog.mu.Lock()
	table, _ := l.tableCatalog.mirror.Named(name)
	consumers := l.tableCatalog.mirror.Consumers(table.ID)
	l.tableCatalog.mu.Unlock()
	if table.State != messages.TableReady {
		return nil
	}
	options, err := tableopts.ParseHosted(table.Options)
	if err != nil {
		return err
	}
	if age, set := l.tableCatalog.changelogAges[table.ID]; !set || age != streamAge(options, consumers) {
		return l.limitChangelogAge(ctx, table)
	}
	if len(consumers) == 0 {
		return nil
	}
	unread := consumers[0].At.Sequence
	for _, consumer := range consumers {
		unread = min(unread, consumer.At.Sequence)
	}
	return l.deleteChanges(ctx, table.ID, unread, time.Now().Add(-options.ChangelogAge))
}

// streamAge returns the age limit that a table's changelog stream should have, or zero for none.
func streamAge(options tableopts.Hosted, consumers []catalog.Consumer) time.Duration {
	if len(consumers) > 0 {
		return 0
	}
	return options.ChangelogAge
}

// limitChangelogAge gives a table's changelog stream its age limit. The caller holds changeMu.
func (l *leader) limitChangelogAge(ctx context.Context, table messages.Table) error {
	options, err := tableopts.ParseHosted(table.Options)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*service.PollInterval)
	defer cancel()
	var age time.Duration
	err = l.tableCatalog.inspect(ctx, func(m *catalog.Mirror) error {
		age = streamAge(options, m.Consumers(table.ID))
		return nil
	})
	if err != nil {
		return err
	}
	delete(l.tableCatalog.changelogAges, table.ID)
	changelog, err := l.clusterState.JS.Stream(ctx, streams.Changelog(table.ID))
	if err != nil {
		return err
	}
	if config := changelog.CachedInfo().Config; config.MaxAge != age {
		if !l.lease.Held() {
			return lease.ErrLost
		}
		config.MaxAge = age
		config.Duplicates = 0 // The server then chooses a window within the age limit.
		if _, err := l.clusterState.JS.UpdateStream(ctx, config); err != nil {
			return err
		}
	}
	l.tableCatalog.changelogAges[table.ID] = age
	return nil
}

// deleteChanges deletes the messages of rows that are before a sequence and older than a time.
func (l *leader) deleteChanges(ctx context.Context, id messages.TableID, before uint64, olderThan time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, 5*service.PollInterval)
	defer cancel()
	changelog, err := l.clusterState.JS.Stream(ctx, streams.Changelog(id))
	if err != nil {
		return err
	}
	rows := catalog.AllChangelog(id)
	// This is a binary search for the first message to keep. All before keepFrom may go.
	keepFrom := uint64(0)
	for probe := uint64(0); keepFrom < before; probe = keepFrom + (before-keepFrom)/2 {
		msg, err := catalog.NextMessage(ctx, changelog, rows, probe)
		if err != nil {
			return err
		}
		if msg != nil && msg.Sequence < before && msg.Time.Before(olderThan) {
			keepFrom = msg.Sequence + 1
		} else {
			before = probe
		}
	}
	if keepFrom == 0 || !l.lease.Held() {
		return nil
	}
	return changelog.Purge(ctx, jetstream.WithPurgeSubject(rows), jetstream.WithPurgeSequence(keepFrom))
}
