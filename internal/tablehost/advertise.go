package tablehost

import (
	"context"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/tamp/tamp/internal/cluster/service"
)

// probeInterval is the time between two tries to find another store's snapshot in ours.
const probeInterval = 5 * service.PollInterval

// advertise tells the planner, through the catalog, which snapshot stores this table host
// can read. One store may have several names, as when a share is mounted in different
// places or has been moved, so it looks in its own store for snapshots that were written
// under another name.
func (s *session) advertise(ctx context.Context) error {
	for id, head := range s.mirror.Heads {
		latest := head.Latest()
		last, again := s.probed[latest.Store]
		if latest.Store == "" || s.readable[latest.Store] || time.Since(last) < probeInterval {
			continue
		}
		probeCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		err := s.snapshots.Get(probeCtx, id.Directory()+"/"+latest.Object, io.Discard)
		cancel()
		s.probed[latest.Store] = time.Now()
		if err == nil {
			s.readable[latest.Store] = true
		} else if !again && ctx.Err() == nil {
			s.log.Warn("this executor gets no bucket whose snapshot is in another store; give all executors the same snapshot store",
				"own", s.snapshots.String(), "other", latest.Store, "error", err)
		}
	}
	if stores := slices.Sorted(maps.Keys(s.readable)); !slices.Equal(stores, s.mirror.Stores[s.cfg.Name]) && s.lease.Held() {
		return s.tableCatalog.PutStores(ctx, s.cfg.Name, stores)
	}
	return nil
}
