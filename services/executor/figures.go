package executor

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// maxTop is how many stores an executor names in its Fleet, and keeps a picture of.
	maxTop = 32
	// maxSeries is how many tables have gauges of their own. The rest share empty labels.
	maxSeries = 100
)

// subject is one of the executor's own stores, or a hosted bucket.
type subject struct {
	bucket Bucket
	hosted messages.TableID
}

// figures are the last known sizes of the stores.
type figures struct {
	// has is false of a store that has been removed, or has moved.
	has func(subject) bool

	mu  sync.Mutex
	all map[subject]messages.Measurement
	// pictured are the stores whose measurement has an Info.
	pictured []subject
}

func (f *figures) set(s subject, m messages.Measurement) {
	f.mu.Lock()
	defer f.mu.Unlock()
	m.Bucket, m.At = record.Bucket(s.bucket), time.Now().UTC()
	f.all[s], f.pictured = m, slices.DeleteFunc(f.pictured, func(other subject) bool { return other == s })
	if m.Info != nil {
		f.pictured = append(f.pictured, s)
		slices.SortFunc(f.pictured, func(a, b subject) int { return byReclaimable(f.all[a], f.all[b]) })
	}
	if len(f.pictured) > maxTop {
		if least, known := f.all[f.pictured[maxTop]]; known {
			least.Info = nil
			f.all[f.pictured[maxTop]] = least
		}
		f.pictured = f.pictured[:maxTop]
	}
}

func byReclaimable(a, b messages.Measurement) int {
	return cmp.Or(cmp.Compare(b.Reclaimable, a.Reclaimable), cmp.Compare(b.Size, a.Size), cmp.Compare(a.Bucket, b.Bucket))
}

func (f *figures) worthPicturing(reclaimable int64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.pictured) < maxTop || reclaimable >= f.all[f.pictured[maxTop-1]].Reclaimable
}

// compacted takes the garbage to be gone, unless the job left it alone.
func (f *figures) compacted(s subject, mode store.Mode, result store.Result) {
	sizes := messages.Sizes{Size: result.After, Pinned: result.Pinned}
	if result.Skipped != "" || mode == store.Migrate {
		f.mu.Lock()
		sizes.Reclaimable = min(f.all[s].Reclaimable, result.After)
		f.mu.Unlock()
	}
	f.set(s, messages.Measurement{Sizes: sizes})
}

func (f *figures) each(visit func(subject, messages.Measurement)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.all, func(s subject, _ messages.Measurement) bool { return !f.has(s) })
	for s, m := range f.all {
		visit(s, m)
	}
}

func (f *figures) fleet() *messages.Fleet {
	var fleet messages.Fleet
	f.each(func(_ subject, m messages.Measurement) {
		fleet.Measured, fleet.Sizes = fleet.Measured+1, fleet.Add(m.Sizes)
		if at, _ := slices.BinarySearchFunc(fleet.Top, m, byReclaimable); at < maxTop {
			fleet.Top = slices.Insert(fleet.Top[:min(len(fleet.Top), maxTop-1)], at, m)
		}
	})
	return &fleet
}

// observe gives the meter the sizes of each table, until the registration is ended.
func (f *figures) observe(meter metric.Meter, executor string) (metric.Registration, error) {
	size, errSize := meter.Int64ObservableGauge("tamp.store", metric.WithUnit("By"), metric.WithDescription("Size of the stores when last measured"))
	garbage, errGarbage := meter.Int64ObservableGauge("tamp.reclaimable", metric.WithUnit("By"), metric.WithDescription("Garbage in them"))
	pinned, errPinned := meter.Int64ObservableGauge("tamp.pinned", metric.WithUnit("By"), metric.WithDescription("Space that readers held when a compaction ended"))
	if err := errors.Join(errSize, errGarbage, errPinned); err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		tables := map[messages.TableName]messages.Sizes{}
		f.each(func(s subject, m messages.Measurement) {
			name := messages.TableName{Database: s.bucket.Database, Table: s.bucket.Table}
			tables[name] = tables[name].Add(m.Sizes)
		})
		names := slices.SortedFunc(maps.Keys(tables), func(a, b messages.TableName) int { return cmp.Compare(a.String(), b.String()) })
		for _, name := range names[min(len(names), maxSeries):] {
			tables[messages.TableName{}] = tables[messages.TableName{}].Add(tables[name])
			delete(tables, name)
		}
		for name, sizes := range tables {
			labels := metric.WithAttributes(attribute.String("executor", executor), attribute.String("database", name.Database), attribute.String("table", name.Table))
			o.ObserveInt64(size, sizes.Size, labels)
			o.ObserveInt64(garbage, sizes.Reclaimable, labels)
			o.ObserveInt64(pinned, sizes.Pinned, labels)
		}
		return nil
	}, size, garbage, pinned)
}
