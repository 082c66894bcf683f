package external

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/store"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == ChildCommand {
		os.Exit(RunChild(os.Args[2]))
	}
	os.Exit(m.Run())
}

func TestAStoreIsRecognisedAnewForEachJob(t *testing.T) {
	path := filepath.Join(t.TempDir(), "-odd name")
	s := At(path)
	for _, kind := range []demo.Kind{demo.Bolt, demo.Pebble, demo.PebbleV1} {
		if err := s.Check(t.Context()); !errors.Is(err, store.CodeNotFound) {
			t.Fatalf("with nothing there: %v", err)
		}
		testutil.Must(t, demo.Bloat(t.Context(), kind, path, 1000))
		estimate, err := s.Estimate(t.Context(), store.Request{})
		testutil.Must(t, err)
		testutil.Must(t, s.Prepare(t.Context()))
		reports := 0
		result, err := s.Compact(t.Context(), store.Request{OnProgress: func(store.Progress) { reports++ }})
		testutil.Must(t, err)
		if s.spare.Load() != nil {
			t.Errorf("%s: a child outlives the job", kind)
		}
		if estimate.Before == 0 || result.After > result.Before/2 || reports == 0 {
			t.Errorf("%s: %+v, then %+v with %d reports", kind, estimate, result, reports)
		}
		if _, err := s.Compact(t.Context(), store.Request{Mode: "squash"}); !errors.Is(err, store.CodeInvalid) {
			t.Errorf("%s: an unknown mode gives %v", kind, err)
		}
		testutil.Must(t, os.RemoveAll(path))
	}
}

func TestACrashGetsTheCodeOfItsCause(t *testing.T) {
	for stderr, want := range map[string]store.Code{
		"MANIFEST flush failed: write x: no space left on device": store.CodeNoSpace,
		"pebble: on-disk corruption: checksum mismatch":           store.CodeDamaged,
		"panic: boom\n\ngoroutine 1 [running]:\nbase.Corruption":  store.CodeInternal,
	} {
		if err := crashError(errors.New("exit status 1"), stderr); store.CodeOf(err) != want {
			t.Errorf("%q gives %s: %v", stderr, store.CodeOf(err), err)
		}
	}
}

func TestExcludeMatchesTheEndOfAPath(t *testing.T) {
	const path = "/srv/node/data/snap[1]"
	for glob, want := range map[string]bool{
		"snap*": true, "snap[1]": true, "data/snap*/": true, "./data/*": true, "**/snap*/**": true, "/srv/*/data/*": true,
		"nap*": false, "node": false, "/data/*": false, "node/snap*": false,
	} {
		if matches(glob, path) != want {
			t.Errorf("%q: want %v", glob, want)
		}
	}
}

func TestASearchIsBounded(t *testing.T) {
	root := t.TempDir()
	deepest := filepath.Join(root, strings.Repeat("d/", MaxDepth))
	testutil.Must(t, os.MkdirAll(filepath.Join(deepest, "below"), 0o700))
	testutil.Must(t, demo.Bloat(t.Context(), demo.Bolt, filepath.Join(deepest, "db"), 1))
	testutil.Must(t, demo.Bloat(t.Context(), demo.Bolt, filepath.Join(deepest, "below", "db"), 1))
	for i := range 300 {
		testutil.Must(t, os.WriteFile(filepath.Join(root, fmt.Sprint(i)), []byte("x"), 0o600))
	}
	found, err := Find(t.Context(), Search{Paths: []string{root}, Recursive: true})
	testutil.Must(t, err)
	want := []Skip{
		{filepath.Join(deepest, "below"), "more than 64 directories deep; name it to search it"},
		{root, "300 ordinary files under it"},
	}
	if !slices.Equal(found.Stores, []string{filepath.Join(deepest, "db")}) || !slices.Equal(found.Skipped, want) {
		t.Errorf("found %+v", found)
	}
}

func TestHardLinksAreOneStore(t *testing.T) {
	root := t.TempDir()
	first := filepath.Join(root, "a")
	second := filepath.Join(root, "b")
	testutil.Must(t, demo.Bloat(t.Context(), demo.Bolt, first, 1))
	testutil.Must(t, os.Link(first, second))
	for _, search := range []Search{{Paths: []string{root}, Recursive: true}, {Paths: []string{first, second}}} {
		found := testutil.Value(Find(t.Context(), search))(t)
		if !slices.Equal(found.Stores, []string{first}) || !slices.Equal(found.Skipped, []Skip{{second, "the same store as " + first}}) {
			t.Errorf("found %+v, want one store, and its other name skipped", found)
		}
	}
}
