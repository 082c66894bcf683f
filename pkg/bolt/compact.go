package bolt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/ratelimit"
	"github.com/tamp/tamp/pkg/bolt/internal/compare"
	"github.com/tamp/tamp/pkg/bolt/internal/pack"
	"github.com/tamp/tamp/pkg/bolt/internal/page"
	"github.com/tamp/tamp/pkg/bolt/internal/swap"
	"github.com/tamp/tamp/pkg/internal/progress"
	"github.com/tamp/tamp/pkg/store"
)

// Compact replaces the file with a dense copy that it has compared with it, or
// leaves it alone and says why in Result.Skipped. It first makes the checks of
// Check. Only Migrate can make the file larger.
//
// When the copy does not fit on the disk, or cannot be renamed over the file, Compact
// shrinks the file in place instead, and says so in Result.Notes.
func (s *ClosedStore) Compact(ctx context.Context, req store.Request) (store.Result, error) {
	start := time.Now()
	req, err := req.Normalize()
	if err != nil {
		return store.Result{}, err
	}
	j := job{req: req, inPlace: s.inPlace, output: s.output, hook: s.hook, meter: progress.NewThrottled(req.OnProgress)}
	purpose := toCompact
	if s.output != "" {
		purpose = toCopy
	}
	err = s.with(ctx, purpose, func(src *source) error {
		j.src = src
		return j.run(ctx)
	})
	j.result.Duration = time.Since(start)
	return j.result, err
}

// job is one compaction of a closed file.
type job struct {
	req     store.Request
	inPlace bool
	output  string
	hook    swap.Hook
	meter   *progress.Meter
	src     *source
	plan    pack.Plan
	result  store.Result
}

// run scans the file, and rewrites it if that is worth while.
func (j *job) run(ctx context.Context) (err error) {
	j.result.Before, j.result.After = j.src.info.Size(), j.src.info.Size()
	j.meter.Begin(store.PhaseScan, j.src.tree.Size())
	if j.plan, err = j.src.scan(ctx, targetPageSize(j.req), func(u page.Usage) { j.meter.Add(u.Length) }); err != nil {
		return err
	}
	j.meter.Finish()
	if j.output != "" {
		return j.writeOutput(ctx)
	}
	// Not before the scan: beside a damaged store, an old copy may be precious.
	// One in a directory that this user cannot write has to stay.
	if err := swap.RemoveLeftover(j.src.path); err != nil && store.CodeOf(err) != store.CodePermission {
		return fmt.Errorf("remove an earlier run's copy: %w", err)
	}
	j.result.Skipped = skipReason(j.req, j.src.sizes(j.plan))
	if j.result.Skipped != "" {
		if j.req.Verify {
			j.meter.Begin(store.PhaseVerify, j.plan.Content)
			j.result.Digest, err = compare.Digest(ctx, j.src.library.tx, j.meter.Add)
		}
		return err
	}
	m, err := j.src.chooseMethod(j.req, j.src.sizes(j.plan), j.inPlace)
	if err != nil {
		return err
	}
	if m.whyInPlace == "" {
		err = j.rewrite(ctx)
		// A quota, or another program's writes, can leave less room than there seemed to be.
		if store.CodeOf(err) != store.CodeNoSpace || j.result.Written > 0 || j.req.Mode == store.Migrate || !swap.RenamesOpenFiles {
			return err
		}
		m = method{whyInPlace: "the disk had no room for its copy"}
	}
	return j.shrinkInPlace(ctx, m)
}

// rewrite writes the copy, compares it with the file, and puts it in its place.
func (j *job) rewrite(ctx context.Context) (err error) {
	replacement, err := swap.Begin(j.src.path, j.src.file, j.hook)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, replacement.Close()) }()

	if err := j.hook.Do(swap.StepCopy, func() error { return j.copy(ctx, replacement.Copy) }); err != nil {
		return fmt.Errorf("write the copy: %w", err)
	}
	// The disk works during the comparison. It reports a failed write once, so this
	// sync's outcome counts as much as that of the last.
	synced := make(chan error, 1)
	go func() { synced <- j.hook.Do(swap.StepEarlySync, replacement.Copy.Sync) }()
	err = j.hook.Do(swap.StepCompare, func() error { return j.compare(ctx, replacement.Copy) })
	errSync := <-synced
	if err != nil {
		return fmt.Errorf("check the copy: %w", errors.Join(err, errSync))
	}
	if err := errors.Join(errSync, replacement.Sync()); err != nil {
		return fmt.Errorf("sync the copy: %w", err)
	}
	// No owner may commit to the copy until the rename is durable.
	if err := swap.Lock(ctx, replacement.Copy, disk.Exclusive); err != nil {
		return err
	}
	if err := errors.Join(ctx.Err(), j.src.checkUnchanged()); err != nil {
		return err
	}
	if !swap.RenamesOpenFiles {
		j.src.close()
	}
	replaced, err := replacement.Commit(j.src.tree.PageSize)
	if replaced {
		j.result.After, j.result.Written = j.plan.Meta.Size(), j.plan.Meta.Size()
	}
	return err
}

func (j *job) copy(ctx context.Context, dst *os.File) error {
	j.meter.Begin(store.PhaseCompact, j.plan.Meta.Size())
	opts := copyOptions(j.req, j.plan, j.meter.Add)
	opts.WriteBehind = spareCore()
	_, err := pack.Copy(ctx, dst, j.src.tree, opts)
	return err
}

func copyOptions(req store.Request, plan pack.Plan, onWrite func(int64)) pack.Options {
	opts := pack.Options{PageSize: plan.Meta.PageSize, Pacer: ratelimit.New(req.Rate), OnWrite: onWrite}
	opts.Chunk = int(min(plan.Meta.Size(), pack.MaxChunk))
	if req.Rate > 0 { // about ten writes a second, so that progress is steady
		opts.Chunk = int(min(max(req.Rate/10, 4<<10), int64(opts.Chunk)))
	}
	return opts
}

func (j *job) compare(ctx context.Context, copied *os.File) error {
	after, err := openCopy(ctx, copied, j.plan.Meta)
	if err != nil {
		return asMismatch(err)
	}
	defer after.close()
	j.result.Digest, err = compareOn(ctx, runtime.GOMAXPROCS(0), j.src.library.tx, after.tx, j.req.Verify, j.plan.Content, j.meter)
	return err
}

// compareFiles is compareOn for a process that is serving: it leaves half of the
// cores alone.
func compareFiles(ctx context.Context, source, copied *bbolt.Tx, digest bool, content int64, m *progress.Meter) (string, error) {
	return compareOn(ctx, runtime.GOMAXPROCS(0)/2, source, copied, digest, content, m)
}

// compareOn reads about content bytes from each file. With digest it also hashes
// both, and gives the digest.
func compareOn(ctx context.Context, cores int, source, copied *bbolt.Tx, digest bool, content int64, m *progress.Meter) (string, error) {
	if digest {
		content *= 3
	}
	m.Begin(store.PhaseVerify, content)
	if err := compare.Equal(ctx, cores, source, copied, m.Add); err != nil || !digest {
		return "", err
	}
	want, err := compare.Digest(ctx, source, m.Add)
	if err != nil {
		return "", err
	}
	got, err := compare.Digest(ctx, copied, m.Add)
	if err != nil {
		return "", asMismatch(err)
	}
	if got != want {
		return "", store.Errorf(store.CodeMismatch, "its digest is %s and the store's %s, so the store was left as it was", got, want)
	}
	return got, nil
}

// openCopy makes sure that f is the planned file, and that the library can
// safely read all of it.
func openCopy(ctx context.Context, f *os.File, planned page.Meta) (*reader, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	meta, err := page.ReadMeta(f, info.Size())
	if err != nil {
		return nil, err
	}
	if meta != planned || info.Size() != planned.Size() {
		return nil, page.Damaged("its header or length is not the planned one")
	}
	copied, err := openReader(f.Name(), os.OpenFile)
	if err != nil {
		return nil, err
	}
	if err := checkPages(ctx, copied, meta); err != nil {
		copied.close()
		return nil, err
	}
	return copied, nil
}

func checkPages(ctx context.Context, r *reader, meta page.Meta) error {
	tree, err := page.Borrow(r.tx, meta)
	if err != nil {
		return err
	}
	tree.TouchAhead = spareCore()
	used, err := tree.Walk(ctx, page.Discard{}, nil)
	if err != nil {
		return err
	}
	return tree.CheckFreelist(used)
}

// asMismatch turns damage that was found in the copy into a mismatch, so that a bad copy
// is not reported as a damaged store.
func asMismatch(err error) error {
	if code := store.CodeOf(err); code != store.CodeDamaged && code != store.CodeUnsupported {
		return err
	}
	return store.Errorf(store.CodeMismatch, "it does not read back as it was written, so the store was left as it was; check the disk")
}
