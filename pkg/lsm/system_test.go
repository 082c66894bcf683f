//go:build unix

package lsm_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "github.com/cockroachdb/pebble"
	v2 "github.com/cockroachdb/pebble/v2"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/store"
)

// slowRate is a rate at which no job of these tests could end in time.
const slowRate = 1000

// TestMain doubles as the other process: it compacts a store, and prints a line
// once it is writing tables or has failed.
func TestMain(m *testing.M) {
	dir := os.Getenv("TAMP_TEST_COMPACT")
	if dir == "" {
		os.Exit(m.Run())
	}
	format, _ := strconv.Atoi(os.Getenv("TAMP_TEST_FORMAT"))
	_, err := owner{format: format}.closed(dir).Compact(context.Background(), store.Request{Rate: slowRate, OnProgress: func(p store.Progress) {
		if p.Phase == store.PhaseCompact && p.Done > 0 {
			fmt.Println("compacting")
		}
	}})
	fmt.Println(store.CodeOf(err))
}

func (o owner) compactElsewhere(t *testing.T, dir string) (firstLine string, kill func()) {
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env = append(os.Environ(), "TAMP_TEST_COMPACT="+dir, fmt.Sprint("TAMP_TEST_FORMAT=", o.format))
	out, err := child.StdoutPipe()
	testutil.Must(t, err)
	testutil.Must(t, child.Start())
	line, err := bufio.NewReader(out).ReadString('\n')
	testutil.Must(t, err)
	return strings.TrimSpace(line), func() {
		_ = child.Process.Kill()
		_ = child.Wait()
	}
}

func TestOwnerInThisProcessKeepsItsLock(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		o.bloat(t, dir, 1000)
		defer o.open(t, dir).close()
		if err := o.closed(dir).Check(t.Context()); !errors.Is(err, store.CodeLocked) || !strings.Contains(err.Error(), "lsm.Attach") {
			t.Errorf("got %v", err)
		}
		testutil.Must(t, o.closed(dir).Preflight(t.Context(), store.Request{}))
		line, kill := o.compactElsewhere(t, dir)
		kill()
		if line != "locked" {
			t.Errorf("another process got %q", line)
		}
	})
}

func TestKilledJobLeavesTheStoreItsOwners(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		link := filepath.Join(t.TempDir(), "link")
		testutil.Must(t, os.Symlink(dir, link))
		o.writeToWAL(t, dir)
		content := o.content(t, dir)
		options := optionsText(t, dir)
		want := disk.Owner{UID: os.Geteuid(), GID: os.Getegid(), Mode: 0o660}
		if want.UID == 0 {
			want.UID = 1000
			want.GID = 1001
		}
		testutil.Must(t, os.Remove(filepath.Join(dir, "LOCK")))
		for _, path := range glob(t, dir, "*") {
			testutil.Must(t, errors.Join(os.Chown(path, want.UID, want.GID), os.Chmod(path, want.Mode)))
		}
		check := func() {
			for _, path := range glob(t, dir, "*") {
				info, err := os.Stat(path)
				testutil.Must(t, err)
				if got := disk.OwnerOf(info); got != want && !strings.HasSuffix(path, ".dbtmp") {
					t.Errorf("%s belongs to %v", path, got)
				}
			}
			if o.content(t, dir) != content || optionsText(t, dir) != options {
				t.Error("the content or the options changed")
			}
		}

		line, kill := o.compactElsewhere(t, link)
		err := o.closed(dir).Check(t.Context())
		kill()
		if line != "compacting" || !errors.Is(err, store.CodeLocked) {
			t.Fatalf("the other process said %q, and this one %v", line, err)
		}
		check()
		_, err = o.closed(link).Compact(t.Context(), store.Request{})
		testutil.Must(t, err)
		check()
	})
}

func TestCancelStopsInMidStep(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		o.bloat(t, dir, 20_000)
		content := o.content(t, dir)
		tables := sizeOf(t, dir, "*.sst")
		s := o.closed(dir)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var second error
		_, err := s.Compact(ctx, store.Request{Rate: slowRate, OnProgress: func(p store.Progress) {
			if p.Phase == store.PhaseCompact && p.Done > 0 {
				_, second = s.Compact(t.Context(), store.Request{})
				cancel()
			}
		}})
		if store.CodeOf(err) != store.CodeCancelled || store.CodeOf(second) != store.CodeBusy {
			t.Errorf("got %v, and meanwhile %v", err, second)
		}
		if o.content(t, dir) != content || sizeOf(t, dir, "*.sst") != tables {
			t.Error("the content or the tables changed")
		}

		var last store.Progress
		o.compact(t, dir, store.Request{OnProgress: func(p store.Progress) {
			if p.Done > p.Total || p.Phase == last.Phase && p.Done < last.Done {
				t.Errorf("%+v after %+v", p, last)
			}
			last = p
		}})
		if last.Done != last.Total || last.Total < tables*99/100 {
			t.Errorf("ended at %+v, want %d bytes", last, tables)
		}
	})
}

func TestNearlyFullDisk(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		// One table of deletes spans the store, on level 0 or just above the bottom.
		for _, lowered := range []bool{false, true} {
			root := disktest.Small(t, 64<<20)
			dir := filepath.Join(root, "db")
			o.v1 = nil
			o.v2 = nil
			d := o.open(t, dir)
			d.fill(60_000)
			d.compact()
			d.close()
			o.v1 = func(options *v1.Options) {
				options.Levels[0].TargetFileSize = 64 << 20
				options.LBaseMaxBytes = 1 << 20
			}
			o.v2 = func(options *v2.Options) {
				options.TargetFileSizes[0] = 64 << 20
				options.LBaseMaxBytes = 1 << 20
			}
			d = o.open(t, dir)
			for i := 0; i < 60_000; i += 2 {
				d.delete(key(i))
			}
			d.flush()
			if lowered {
				d.delete([]byte("z")) // Compact stops above the bottom where that holds nothing
				d.deleteRange(key(0), key(1))
				d.delete(key(59_998))
				d.do(func(p *v1.DB) error { return p.Compact([]byte("z"), []byte("zz"), false) },
					func(p *v2.DB) error { return p.Compact(t.Context(), []byte("z"), []byte("zz"), false) })
			}
			d.close()
			info, err := o.closed(dir).Inspect(t.Context(), false)
			testutil.Must(t, err)
			if level := info.Levels[0].Level; lowered != (level == 5) {
				t.Fatalf("the deletes are on level %d", level)
			}
			o.tidy(t, dir)
			before := sizeOf(t, dir, "*.sst")

			disktest.Leave(t, root, 100<<10)
			refuses(t, o.closed(dir), dir, store.CodeNoSpace, "free 102 kB")
			disktest.Leave(t, root, before/4)
			o.compact(t, dir, store.Request{Verify: true})
			wantShare(t, "the tables", sizeOf(t, dir, "*.sst"), before, 0.4, 0.55)
		}
	})
}

// tidy has the owner drop its obsolete logs, which would otherwise make room.
func (o owner) tidy(t *testing.T, dir string) { o.open(t, dir).close() }

func TestDiskFillsInMidJob(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		for phase, left := range map[store.Phase]int64{store.PhaseFlush: 0, store.PhaseCompact: 200 << 10} {
			root := disktest.Small(t, 32<<20)
			dir := filepath.Join(root, "db")
			o.bloat(t, dir, 20_000)
			d := o.open(t, dir)
			d.fill(10)
			d.close()
			content := o.content(t, dir)
			filled := false
			_, err := o.closed(dir).Compact(t.Context(), store.Request{OnProgress: func(p store.Progress) {
				if p.Phase == phase && !filled {
					filled = true
					// Pebble deletes the flushed log in the background, which would make room.
					for start := time.Now(); phase == store.PhaseCompact && len(glob(t, dir, "*.log")) > 1; time.Sleep(time.Millisecond) {
						if time.Since(start) > time.Minute {
							t.Error("Pebble has kept its flushed log")
							break
						}
					}
					disktest.Leave(t, root, left)
				}
			}})
			if store.CodeOf(err) != store.CodeNoSpace {
				t.Errorf("full at %s: got %v", phase, err)
			}
			testutil.Must(t, os.Remove(filepath.Join(root, "ballast")))
			if o.content(t, dir) != content {
				t.Errorf("full at %s: the content changed", phase)
			}
			o.compact(t, dir, store.Request{})
		}
	})
}
