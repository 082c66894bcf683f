package bolt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/dustin/go-humanize"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/bolt/internal/compare"
	"github.com/tamp/tamp/pkg/bolt/internal/page"
	"github.com/tamp/tamp/pkg/bolt/internal/shrink"
	"github.com/tamp/tamp/pkg/bolt/internal/swap"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// fewestFreePages is the number of free pages, in the file or on the disk, below which
	// not even the smallest commit fits: a leaf, its branch, and the root.
	fewestFreePages = 3
	// ampleFreePages is a number of free pages with which any usual file can start.
	ampleFreePages = 32
)

// InPlace is the same file, to be shrunk within its own bytes even where a copy would fit.
// That needs no free disk and keeps the file's identity, so it is the only way to compact
// a file with several hard links. All of its names then lead to the smaller file.
// It takes the place of an earlier WithOutput.
func (s *ClosedStore) InPlace() *ClosedStore {
	inPlace := Closed(s.path)
	inPlace.inPlace = true
	return inPlace
}

// WithShrinkInPlace lets Compact free space even when the file's copy does not fit on the
// disk, or cannot be renamed into place. Compact then holds all new transactions back, waits
// up to five seconds for the open ones, shrinks the file in place, and lets them go on.
// They wait for the whole of that, so give it no Rate. Result.Pause says how long it was.
func WithShrinkInPlace() Option {
	return func(db *DB) error {
		db.mayShrink = swap.RenamesOpenFiles
		return nil
	}
}

// whyInPlace is the reason to shrink the file in place whatever the free space, or empty if
// a copy can replace it. It fails if neither way is open. It needs no lock.
func (s *source) whyInPlace(asked bool) (string, error) {
	if err := swap.CheckWritable(s.path); err != nil {
		return "", err
	}
	switch {
	case asked && !swap.RenamesOpenFiles:
		return "", store.Errorf(store.CodeUnsupported, "this system cannot shrink a file in place; make room for its copy")
	case asked:
		return "that was asked for", nil
	}
	err := swap.CheckReplaceable(s.path, s.file)
	if noRename, ok := errors.AsType[*swap.NoRenameError](err); ok {
		return noRename.Cause, nil
	}
	return "", err
}

// method is the way in which a closed file is compacted.
type method struct {
	// whyInPlace is empty for a copy.
	whyInPlace string
	free       int64
}

// chooseMethod prefers a copy, which leaves the file untouched until the very end. It
// fails if the job is possible in neither way, and still gives the free space.
func (s *source) chooseMethod(req store.Request, size sizes, asked bool) (m method, err error) {
	if m.free, err = disk.Free(s.path); err != nil {
		return m, err
	}
	why, err := s.whyInPlace(asked)
	if err != nil {
		return m, err
	}
	need := scratchFor(size.packed)
	canShrink := swap.RenamesOpenFiles && req.Mode != store.Migrate
	switch {
	case why != "" && !canShrink:
		return m, errNeedsCopy(why)
	case why != "":
	case m.free < need && !canShrink:
		return m, &store.NoSpaceError{Need: need, Free: m.free}
	case m.free < need:
		why = fmt.Sprintf("its copy needs %s and %s is free", humanize.Bytes(uint64(need)), humanize.Bytes(uint64(m.free)))
	case size.interrupted && canShrink:
		why = "an interrupted run had begun that"
	default:
		return m, nil
	}
	m.whyInPlace = why
	if size.occupied-size.inUse+m.spare() < fewestFreePages*int64(size.pageSize) && !size.interrupted {
		return m, m.errTooFewFreePages(size)
	}
	return m, nil
}

// spare is the free disk space that a shrink may take. The rest is left to other programs.
func (m method) spare() int64 { return m.free / 2 }

func (m method) errTooFewFreePages(size sizes) error {
	return fmt.Errorf("the file has too few free pages to be shrunk in place: %w",
		&store.NoSpaceError{Need: max(2*ampleFreePages*int64(size.pageSize), 2*m.free), Free: m.free})
}

func errNeedsCopy(whyInPlace string) error {
	return store.Errorf(store.CodeUnsupported, "a new page size needs a copy that replaces the file, and this file can only be "+
		"shrunk in place, because %s; write the migrated file elsewhere, or keep the page size", whyInPlace)
}

// shrinkInPlace makes the file smaller within its own bytes.
func (j *job) shrinkInPlace(ctx context.Context, m method) (err error) {
	if j.req.Verify {
		j.meter.Begin(store.PhaseVerify, j.plan.Content)
		if j.result.Digest, err = compare.Digest(ctx, j.src.library.tx, j.meter.Add); err != nil {
			return err
		}
	}
	size := j.src.sizes(j.plan)
	j.meter.Begin(store.PhaseCompact, size.packed)
	pacing := copyOptions(j.req, j.plan, j.meter.Add)
	shrunk, err := shrink.Run(ctx, j.src.file, j.src.tree,
		shrink.Options{Spare: m.spare(), Pacer: pacing.Pacer, Chunk: pacing.Chunk, OnWrite: pacing.OnWrite})
	j.result.After, j.result.Written = shrunk.Meta.Size(), shrunk.Written
	if err != nil {
		return explainShrinkFailure(err, shrunk.Meta)
	}
	j.meter.Finish()
	j.result.Notes = append(j.result.Notes, "shrunk in place, because "+m.whyInPlace)
	if excess := j.result.After - size.packed; excess > size.packed/10+ampleFreePages*int64(size.pageSize) {
		if j.result.After >= size.occupied {
			return m.errTooFewFreePages(size)
		}
		j.result.Notes = append(j.result.Notes, fmt.Sprintf("%s could not be freed in place, for want of long runs of free pages; "+
			"run again when the disk has room for a copy", humanize.Bytes(uint64(excess))))
	}
	if j.req.Verify {
		return j.verifyShrunk(ctx, shrunk.Meta)
	}
	return nil
}

func explainShrinkFailure(err error, left page.Meta) error {
	if store.CodeOf(err) == store.CodeNoSpace {
		err = fmt.Errorf("this file system needs free space even to overwrite a file, as btrfs and ZFS do, and any whose "+
			"files share blocks with a snapshot or a reflinked copy; no content is lost; make some room, or write the "+
			"compacted file to another disk: %w", err)
	}
	if left.Shrinking == page.ShrinkingWithFreelist {
		err = fmt.Errorf("%w; the file has no stored freelist until a run finishes, which bbolt accepts and the older boltdb/bolt does not", err)
	}
	return err
}

// verifyShrunk checks every page of the shrunk file, and has the bbolt library hash it.
func (j *job) verifyShrunk(ctx context.Context, meta page.Meta) error {
	// On a descriptor that shares tamp's lock, the library's shared lock takes the place of
	// the exclusive one. So no writer gets in before the digest is done.
	after, err := openReader(j.src.path, func(name string, _ int, _ fs.FileMode) (*os.File, error) { return swap.Duplicate(j.src.file, name) })
	if err != nil {
		return err
	}
	defer after.close()
	if err := checkPages(ctx, after, meta); err != nil {
		return err
	}
	j.meter.Begin(store.PhaseVerify, j.plan.Content)
	digest, err := compare.Digest(ctx, after.tx, j.meter.Add)
	if err == nil && digest != j.result.Digest {
		return store.Errorf(store.CodeMismatch, "the content's digest was %s and is now %s; "+
			"do not use the store, and restore it from a backup", j.result.Digest, digest)
	}
	return err
}
