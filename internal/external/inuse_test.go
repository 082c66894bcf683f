package external

import (
	"context"
	"fmt"
	"testing"

	"github.com/cockroachdb/pebble/v2"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/store"
)

func TestAStoreWhoseManifestKeepsChangingIsNotCalledDamaged(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	db := testutil.Value(pebble.Open(dir, &pebble.Options{MaxManifestFileSize: 1, DisableWAL: true}))(t)
	ctx, stop := context.WithCancel(t.Context())
	failure := make(chan error, 1)
	go func() {
		defer stop()
		var err error
		for i := 0; i < 150 && err == nil; i++ {
			if err = db.Set(fmt.Append(nil, i%7), nil, pebble.NoSync); err == nil {
				err = db.Flush()
			}
		}
		failure <- err
	}()
	for ctx.Err() == nil {
		if _, _, err := recognize(dir); err != nil && store.CodeOf(err) != store.CodeBusy {
			t.Errorf("got %v, want the store recognised, or the code busy", err)
			break
		}
	}
	testutil.Must(t, <-failure)
	testutil.Must(t, db.Close())
}
