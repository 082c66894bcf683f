package bolt

import (
	"cmp"
	"context"
	"errors"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/bolt/internal/page"
	"github.com/tamp/tamp/pkg/internal/output"
	"github.com/tamp/tamp/pkg/store"
)

// quickScan is the size up to which a scan takes a few tens of milliseconds.
const quickScan = 64 << 20

// Check makes every refusal of Compact that needs no scan: the file is not bbolt,
// holds other data too, is locked, hard-linked or truncated, or this user may not
// write it. A small file is scanned too. It changes nothing.
func (s *ClosedStore) Check(ctx context.Context) error {
	purpose := toCheck
	if s.output != "" {
		purpose = toCheckCopy
	}
	return s.with(ctx, purpose, func(src *source) (err error) {
		if src.tree.Size() <= quickScan {
			_, err = src.scan(ctx, 0, nil)
		}
		return err
	})
}

// Preflight is Check for a file whose owner may still be running. It makes the
// refusals that would stand once the owner has stopped, so that nobody stops it in
// vain. It changes nothing.
func (s *ClosedStore) Preflight(ctx context.Context, req store.Request) error {
	req, err := req.Normalize()
	if err != nil {
		return err
	}
	if err := s.Check(ctx); err != nil && !errors.Is(err, store.CodeLocked) {
		return err
	}
	src, err := openFile(s.path, toInspect)
	if err != nil {
		return err
	}
	defer src.close()
	// What the owner is writing at this instant can look like damage, and it can
	// write past the last page, so only the format counts here.
	meta, err := page.ReadMeta(src.file, src.info.Size())
	if errors.Is(err, store.CodeUnsupported) {
		return err
	}
	changesPageSize := targetPageSize(req) != 0 && targetPageSize(req) != meta.PageSize
	if err := s.checkDestination(src); err != nil {
		return err
	}
	if why, _ := src.whyInPlace(s.inPlace); why != "" && changesPageSize && s.output == "" {
		return errNeedsCopy(why)
	}
	return s.checkRoom(ctx, src, req)
}

// checkRoom fails if the job would not fit on the disk. A file that cannot be measured now
// passes, since the job itself finds out.
func (s *ClosedStore) checkRoom(ctx context.Context, src *source, req store.Request) error {
	// With room for all of the file twice over, there is no need to read it.
	free, _ := disk.Free(src.path)
	if s.output == "" && free >= 2*scratchFor(src.info.Size()) {
		return nil
	}
	_, refusal, _ := s.Monitor().estimate(ctx, req)
	return cmp.Or(ctx.Err(), refusal)
}

// checkDestination says why the result could not be put where it is wanted, whatever its size.
func (s *ClosedStore) checkDestination(src *source) (err error) {
	if s.output != "" {
		_, err = output.Check(s.output, src.path)
	} else {
		_, err = src.whyInPlace(s.inPlace)
	}
	return err
}

// checkTail refuses a locked file that holds other data after its last page.
func (s *source) checkTail(ctx context.Context) error {
	return page.CheckTail(ctx, s.file, s.tree.Meta, s.info.Size())
}
