package mergetree

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"

	"github.com/tamp/tamp/pkg/internal/progress"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/levels"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/merge"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/table"
	"github.com/tamp/tamp/pkg/store"
)

// Estimate reads the files that Compact would rewrite, and counts their garbage. It
// ignores rows that have not been flushed, and assumes that a migrated file keeps its
// size.
func (t *Tree) Estimate(ctx context.Context, req store.Request) (e store.Estimate, err error) {
	if req, err = req.Normalize(); err != nil {
		return e, err
	}
	err = t.asJob(ctx, func(ctx context.Context) error {
		t.mu.RLock()
		v := t.current.hold()
		layout := table.Overlay(req.Layout, t.layout)
		t.mu.RUnlock()
		defer v.release()
		if req.Mode == store.Migrate {
			e = store.Estimate{Before: v.size(), Live: v.size()}
			for _, f := range filesToMigrate(v, layout) {
				e.Written += f.Size
				e.Scratch = max(e.Scratch, f.Size)
			}
			return nil
		}
		rules := t.jobRules()
		e, err = t.measure(ctx, v, rules.Plan(v.Levels, rules.Full(v.Levels)), rules, progress.New(req.OnProgress))
		if skipReason(req, e) != "" {
			e.Freed = 0
			e.Written = 0
			e.Scratch = 0
		}
		return err
	})
	e.FreeDisk = t.directory.free()
	return e, err
}

// measure merges the plan's files without writing, to predict what the plan would free and
// write. It assumes that rows take a share of a file in proportion to their size.
func (t *Tree) measure(ctx context.Context, v *version, plan levels.Task, rules levels.Rules, meter *progress.Meter) (store.Estimate, error) {
	e := store.Estimate{Before: v.size()}
	merger := merge.New(&t.options)
	meter.Begin(store.PhaseScan, bytesToRead(plan))
	for _, step := range plan.Steps {
		if !step.Reads {
			continue
		}
		files := source{ctx: ctx, version: v, bulk: true, expiry: &t.options, expiredBefore: rules.ExpiredBefore, onRead: meter.Add}
		var live, changelogBytes int64
		for _, section := range step.Sections {
			err := merge.Each(files.union(section), func(records []merge.Record) error {
				if result := merger.Merge(records); !merger.IsDelete(result) {
					live += sizeOf(result)
				}
				if step.Changelog && (len(records) > 1 || records[0].Level != v.Top) {
					changelogBytes += sizeOf(&records[0]) * int64(min(len(records), 2))
				}
				return nil
			})
			if err != nil {
				return e, err
			}
		}
		size := step.Files().Size()
		onDisk := func(rowBytes int64) int64 {
			return int64(float64(size) * float64(rowBytes) / float64(max(files.rowBytes, 1)))
		}
		e.Written += onDisk(changelogBytes)
		if step.Rewrites {
			e.Written += onDisk(live)
			e.Freed += size - onDisk(live)
		}
	}
	e.Live = e.Before - e.Freed
	e.Scratch = e.Written
	return e, nil
}

// skipReason returns why the estimated garbage is too little for the request, or the empty
// string if the compaction should run.
func skipReason(req store.Request, e store.Estimate) string {
	share := float64(e.Freed) / float64(max(e.Before, 1))
	switch {
	case share < req.MinGarbage:
		return fmt.Sprintf("only %.1f%% of it is garbage, below the minimum of %.1f%%", 100*share, 100*req.MinGarbage)
	case req.Mode == store.Reclaim && float64(e.Freed) <= store.WorthRewriting*float64(e.Freed+e.Written):
		return fmt.Sprintf("only %.1f%% of it is garbage", 100*share)
	}
	return ""
}

// bytesToRead returns the total size of the files that the plan reads.
func bytesToRead(plan levels.Task) (size int64) {
	for _, step := range plan.Steps {
		if step.Reads {
			size += step.Files().Size()
		}
	}
	return size
}

// verify compares the content before and after an edit, leaving out expired rows.
func (j *job) verify(ctx context.Context, from *version, e *edit, expiredBefore int64) (string, error) {
	to, err := from.apply(e)
	if err != nil {
		return "", err
	}
	defer to.release()
	j.meter.Begin(store.PhaseVerify, from.Files().Size()+to.Files().Size())
	var digests [2]string
	for i, v := range []*version{from, to} {
		files := source{ctx: ctx, version: v, bulk: true, expiry: &j.tree.options, expiredBefore: expiredBefore, onRead: j.meter.Add}
		hash := sha256.New()
		merger := merge.New(&j.tree.options)
		var entry []byte
		err := merge.Each(files.union(v.Runs), func(records []merge.Record) error {
			if r := merger.Merge(records); !merger.IsDelete(r) {
				entry = append(binary.AppendUvarint(entry[:0], uint64(len(r.Key))), r.Key...)
				entry = append(binary.AppendUvarint(entry, uint64(len(r.Value))), r.Value...)
				hash.Write(entry)
			}
			return nil
		})
		if err != nil {
			return "", err
		}
		digests[i] = hex.EncodeToString(hash.Sum(nil))
	}
	if digests[0] != digests[1] {
		return "", store.Errorf(store.CodeMismatch, "the compacted files differ from the old ones, which were kept; please report this")
	}
	return digests[0], nil
}
