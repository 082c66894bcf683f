package external

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/store"
)

// quickScan is the size of a Pebble store up to which reading all of it is as quick as a sample.
const quickScan = 32 << 20

// monitor is what every engine offers for a store that another process may have open.
type monitor interface {
	InUse() bool
	Estimate(ctx context.Context, req store.Request) (store.Estimate, error)
	Inspect(ctx context.Context) (store.Info, error)
	Top(ctx context.Context, n int) ([]store.Part, error)
}

// measurer measures a store with its engine while it is closed, and with its monitor otherwise.
type measurer struct {
	path    string
	engine  engine
	monitor monitor
}

// estimate predicts what a compaction would do once nobody has the store open.
func (m measurer) estimate(ctx context.Context, req store.Request) (estimate store.Estimate, err error) {
	err = store.CodeLocked
	if !m.monitor.InUse() {
		estimate, err = m.engine.Estimate(ctx, req)
	}
	if errors.Is(err, store.CodeLocked) {
		estimate, err = m.monitor.Estimate(ctx, req)
	}
	if err == nil {
		notes := append(m.notes(ctx, estimate.Before), estimate.Note)
		estimate.Note = strings.TrimSuffix(strings.Join(notes, "; "), "; ")
	}
	return estimate, err
}

// inspect describes the store. It samples a large Pebble store unless exact is set.
func (m measurer) inspect(ctx context.Context, exact bool) (info store.Info, err error) {
	err = store.CodeLocked
	if !m.monitor.InUse() && (exact || !m.isLargePebbleStore()) {
		info, err = m.engine.Inspect(ctx, exact)
	}
	if errors.Is(err, store.CodeLocked) || info.InUse {
		info, err = m.monitor.Inspect(ctx)
	}
	if err == nil {
		info.Notes = append(info.Notes, m.notes(ctx, info.Size)...)
		var errStaged error
		if info.Staged, errStaged = lsm.Closed(m.path).Staged(); errStaged != nil {
			info.Staged = nil
			info.Notes = append(info.Notes, "its staged work could not be read: "+errStaged.Error())
		}
	}
	return info, err
}

func (m measurer) isLargePebbleStore() bool {
	size, err := pebbledir.Dir{Path: m.path}.Size(nil)
	return err == nil && size > quickScan
}

// notes says what would free more of a store of the given size than a compaction does. That
// is known of etcd's file, if old revisions are over half of its content and a tenth of its size.
func (m measurer) notes(ctx context.Context, size int64) []string {
	file, ok := m.monitor.(*bolt.Monitor)
	if !ok {
		return nil
	}
	history, err := file.EtcdHistory(ctx)
	if err != nil || history.OldBytes <= history.Bytes/2 || history.OldBytes < size/10 {
		return nil
	}
	return []string{fmt.Sprintf("this is etcd's file, and %s (%d%% of its content) are old revisions, which no compaction of the file frees; "+
		"if nobody needs that history, drop it with `etcdctl compact --physical %d` while etcd runs and then compact again, "+
		"or do both with `tamp compact --etcd URL --drop-revisions`",
		humanize.Bytes(uint64(history.OldBytes)), 100*history.OldBytes/history.Bytes, history.Revision)}
}
