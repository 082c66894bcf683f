package bolt

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/internal/output"
	"github.com/tamp/tamp/pkg/store"
)

// WithOutput is the same file, whose compacted copy Compact writes at path, on any disk. The
// file itself is only read. The copy is written however little garbage there is, and appears
// whole or not at all. A path that exists is refused. It takes the place of an earlier InPlace.
func (s *ClosedStore) WithOutput(path string) *ClosedStore {
	withOutput := Closed(s.path)
	withOutput.output = path
	return withOutput
}

// checkOutput says why the copy of a file of the given sizes could not be written at path.
func (s *source) checkOutput(path string, size sizes) (output.Target, error) {
	target, err := output.Check(path, s.path)
	if need := scratchFor(size.packed); err == nil && target.Free < need {
		err = fmt.Errorf("the output's disk is too full: %w", &store.NoSpaceError{Need: need, Free: target.Free})
	}
	return target, err
}

// estimateOutput is the estimate of a job that writes its copy at path, and the error with
// which that would be refused.
func (s *source) estimateOutput(path string, size sizes) (store.Estimate, error) {
	target, refusal := s.checkOutput(path, size)
	return store.Estimate{
		Before: size.length, Live: min(size.packed, size.length), Freed: size.length - size.packed,
		Written: size.packed, Scratch: scratchFor(size.packed), FreeDisk: target.Free,
	}, refusal
}

// writeOutput writes the copy at the output's path, and compares it with the file.
func (j *job) writeOutput(ctx context.Context) (err error) {
	target, err := j.src.checkOutput(j.output, j.src.sizes(j.plan))
	if err != nil {
		return err
	}
	draft, err := target.Begin()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, draft.Close()) }()
	sourceAccess, err := disk.AccessOf(j.src.file)
	if err != nil {
		return err
	}
	access, notes, err := draft.Access(sourceAccess)
	if err != nil {
		return err
	}
	copied, err := os.OpenFile(draft.Path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer copied.Close() //nolint:errcheck // it is either synced or unwanted

	if err := j.copy(ctx, copied); err != nil {
		return fmt.Errorf("write the output: %w", err)
	}
	if err := j.compare(ctx, copied); err != nil {
		return fmt.Errorf("check the output: %w", err)
	}
	if err := access.Give(copied); err != nil {
		return err
	}
	if err := errors.Join(copied.Sync(), ctx.Err(), j.src.checkUnchanged()); err != nil {
		return err
	}
	if err := draft.Commit(); err != nil {
		return err
	}
	j.result.After, j.result.Written = j.plan.Meta.Size(), j.plan.Meta.Size()
	j.result.Output = target.Path
	j.result.Notes = append([]string{target.Note()}, notes...)
	return nil
}
