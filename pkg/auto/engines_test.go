package auto_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/auto"
	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/store"
)

func open(t *testing.T, kind demo.Kind, path string) (_ store.Store, closeStore func() error) {
	t.Helper()
	if kind == demo.Bolt {
		db, err := bolt.Open(path, 0o600, nil, bolt.WithPause(time.Second))
		testutil.Must(t, err)
		return db, db.Close
	}
	opts := lsm.Prepare(&pebble.Options{DisableAutomaticCompactions: true})
	db, err := pebble.Open(path, opts)
	testutil.Must(t, err)
	shard, err := lsm.Attach(db, opts)
	testutil.Must(t, err)
	return shard, db.Close
}

func TestEachTriggerShrinksRealStores(t *testing.T) {
	for _, kind := range []demo.Kind{demo.Bolt, demo.Pebble} {
		for trigger, cfg := range map[auto.Trigger]auto.Config{
			auto.TriggerThreshold: {Check: time.Millisecond},
			auto.TriggerPeriod:    {Check: -1, Period: 10 * time.Millisecond},
			auto.TriggerSnapshot:  {Check: -1},
			auto.TriggerRequest:   {Check: -1},
		} {
			t.Run(string(kind)+"/"+string(trigger), func(t *testing.T) {
				t.Parallel()
				path := filepath.Join(t.TempDir(), "store")
				testutil.Must(t, demo.Bloat(t.Context(), kind, path, 3000))
				want, err := demo.Read(kind, path)
				testutil.Must(t, err)
				inner, closeStore := open(t, kind, path)
				reader := sdk.NewManualReader()
				cfg.Name, cfg.MeterProvider = "db", sdk.NewMeterProvider(sdk.WithReader(reader))
				cfg.Gate = &auto.Gate{MinSize: mib, MinGain: mib, MinRatio: 2, CoolDown: time.Hour}
				s, stop := start(t, inner, cfg)
				switch trigger {
				case auto.TriggerSnapshot:
					s.AfterSnapshot()
				case auto.TriggerRequest:
					_, err := s.Compact(t.Context(), store.Request{})
					testutil.Must(t, err)
				default:
				}
				natstest.Eventually(t, "a compaction", func() bool {
					return measured(t, reader)["tamp.compaction.runs compacted db "+string(trigger)] > 0
				})
				stop()
				testutil.Must(t, closeStore())
				if got := measured(t, reader); got["tamp.compaction.ratio db "+string(trigger)] < 2 {
					t.Errorf("the store did not halve: %v", got)
				}
				if got, err := demo.Read(kind, path); err != nil || got != want {
					t.Errorf("the content is %v (%v), want %v", got, err, want)
				}
			})
		}
	}
}
