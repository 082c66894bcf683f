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
	// maxTop is how many stores an executor names in its Fleet, and keeps a store.Info for.
	maxTop = 32
	// maxSeries is how many tables have gauges of their own. The rest share empty labels.
	maxSeries = 100
)

// storeID identifies one of the executor's own stores, or a hosted bucket.
type storeID struct {
	bucket Bucket
	hosted messages.TableID
}

// measurements holds the last known sizes of the stores.
type measurements struct {
	// has returns false for a store that has been removed, or has moved to another executor.
	has func(storeID) bool

	mu  sync.Mutex
	all map[storeID]messages.Measurement
	// withInfo lists the stores whose measurement has an Info, the most reclaimable first.
	withInfo []storeID
}

// set replaces a store's measurement. Only the maxTop most reclaimable stores keep their Info.
func (ms *measurements) set(s storeID, m messages.Measurement) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	m.Bucket = record.Bucket(s.bucket)
	m.At = time.Now().UTC()
	ms.all[s] = m
	ms.withInfo = slices.DeleteFunc(ms.withInfo, func(other storeID) bool { return other == s })
	if m.Info != nil {
		ms.withInfo = append(ms.withInfo, s)
		slices.SortFunc(ms.withInfo, func(a, b storeID) int { return byReclaimable(ms.all[a], ms.all[b]) })
	}
	if len(ms.withInfo) > maxTop {
		if least, known := ms.all[ms.withInfo[maxTop]]; known {
			least.Info = nil
			ms.all[ms.withInfo[maxTop]] = least
		}
		ms.withInfo = ms.withInfo[:maxTop]
	}
}

// byReclaimable orders measurements by their reclaimable bytes, the largest first.
func byReclaimable(a, b messages.Measurement) int {
	return cmp.Or(cmp.Compare(b.Reclaimable, a.Reclaimable), cmp.Compare(b.Size, a.Size), cmp.Compare(a.Bucket, b.Bucket))
}

// wouldKeepInfo reports whether set would keep the Info of a store with so many reclaimable bytes.
func (ms *measurements) wouldKeepInfo(reclaimable int64) bool {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return len(ms.withInfo) < maxTop || reclaimable >= ms.all[ms.withInfo[maxTop-1]].Reclaimable
}

// noteCompaction updates a store's measurement after a job. It assumes that the garbage is gone,
// unless the job skipped the store or only migrated it.
func (ms *measurements) noteCompaction(s storeID, mode store.Mode, result store.Result) {
	m := messages.Measurement{Sizes: messages.Sizes{Size: result.After, Pinned: result.Pinned}}
	ms.mu.Lock()
	last := ms.all[s]
	ms.mu.Unlock()
	if result.Skipped != "" || mode == store.Migrate {
		m.Reclaimable = min(last.Reclaimable, result.After)
		m.LowerBound = last.LowerBound
		m.InUse = last.InUse
	}
	if result.Skipped != "" {
		m.Info = last.Info
	}
	ms.set(s, m)
}

// each calls visit for every measurement, after dropping those of stores that are no longer here.
func (ms *measurements) each(visit func(storeID, messages.Measurement)) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	maps.DeleteFunc(ms.all, func(s storeID, _ messages.Measurement) bool { return !ms.has(s) })
	for s, m := range ms.all {
		visit(s, m)
	}
}

// fleet returns the sum of the measurements, and the maxTop most reclaimable stores.
func (ms *measurements) fleet() *messages.Fleet {
	var fleet messages.Fleet
	ms.each(func(_ storeID, m messages.Measurement) {
		fleet.Measured++
		fleet.Sizes = fleet.Add(m.Sizes)
		if at, _ := slices.BinarySearchFunc(fleet.Top, m, byReclaimable); at < maxTop {
			fleet.Top = slices.Insert(fleet.Top[:min(len(fleet.Top), maxTop-1)], at, m)
		}
	})
	return &fleet
}

// observe registers gauges for the sizes of each table.
func (ms *measurements) observe(meter metric.Meter, executor string) (metric.Registration, error) {
	size, errSize := meter.Int64ObservableGauge("tamp.store", metric.WithUnit("By"), metric.WithDescription("Size of the stores when last measured"))
	garbage, errGarbage := meter.Int64ObservableGauge("tamp.reclaimable", metric.WithUnit("By"), metric.WithDescription("Garbage in them"))
	pinned, errPinned := meter.Int64ObservableGauge("tamp.pinned", metric.WithUnit("By"), metric.WithDescription("Space that readers held when a compaction ended"))
	if err := errors.Join(errSize, errGarbage, errPinned); err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		tables := map[messages.TableName]messages.Sizes{}
		ms.each(func(s storeID, m messages.Measurement) {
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
