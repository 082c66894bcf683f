package trim

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/cockroachdb/pebble/v2/bloom"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/lsm/internal/sst"
	"github.com/tamp/tamp/pkg/lsm/internal/staged"
	"github.com/tamp/tamp/pkg/store"
)

// tableOverhead is about what the smallest table takes.
const tableOverhead = 1 << 10

// survey is what a scan has found in one table.
type survey struct {
	tally
	// size is the table's bytes on disk.
	size int64
	// against lists the newer tables that it was scanned against, and needs the older ones whose
	// replacements its own would need.
	against, needs []uint64
	// overrated is set when its replacement has turned out to free too little.
	overrated bool
}

// bytesOf converts an uncompressed part of the table into bytes on disk.
func (s survey) bytesOf(raw int64) int64 {
	return int64(float64(s.size) * min(float64(raw)/float64(max(s.raw, 1)), 1))
}

// remaining estimates the size of the table's replacement.
func (s survey) remaining() int64 {
	if s.kept == 0 {
		return 0
	}
	return max(s.size-s.bytesOf(s.deadValues+s.droppedTombstones), min(tableOverhead, s.size))
}

// worthReplacing reports whether a replacement of the given size frees enough.
func (s survey) worthReplacing(remaining int64) bool {
	return float64(s.size-remaining) >= store.WorthRewriting*float64(s.size)
}

// scanTable scans an open table against the current version, and gives what stays to out.
func (j *job) scanTable(ctx context.Context, table *sst.Table, out sink) (survey, error) {
	newer := j.levels.newerThan(table.Entry)
	older, needs := j.olderValuesUnder(table.Entry)
	s := scan{table: table, newer: newNewerKeys(j.cache, newer), older: older, out: out}
	err := compactor.CatchPanic(func() error { return s.run(ctx) })
	if err := errors.Join(err, s.newer.close()); err != nil {
		return survey{}, err
	}
	if table.MetSuffixes() {
		return survey{}, errSplit
	}
	found := survey{tally: s.tally, size: int64(table.Entry.Size)}
	for _, t := range newer {
		found.against = append(found.against, t.Number)
	}
	if found.droppedTombstones > 0 {
		found.needs = needs
	}
	return found, nil
}

// surveyTable counts a table's garbage. It refuses a table that tamp could not reproduce.
func (j *job) surveyTable(ctx context.Context, t pebbledir.Table) error {
	return sst.Use(j.dir.Path, t, func(table *sst.Table) error {
		properties, err := table.Properties()
		if err != nil {
			return err
		}
		if names := compactor.ForeignCollectors(properties.PropertyCollectorNames); len(names) > 0 {
			return unsupported("it has the property collector %q, which only its owner's code has", names[0])
		}
		if name := properties.FilterPolicyName; name != "" && name != bloom.FilterPolicy(0).Name() {
			return unsupported("it has the filter policy %q, which only its owner's code has", name)
		}
		// With nothing above it and no garbage of its own, a table need not be read.
		found := survey{size: int64(t.Size), tally: tally{raw: 1, kept: 1}}
		if len(j.levels.newerThan(t)) > 0 || properties.NumDeletions+properties.NumRangeDeletions+properties.SnapshotPinnedKeys > 0 {
			if found, err = j.scanTable(ctx, table, nil); err != nil {
				return err
			}
		}
		j.surveys[t.Number] = found
		return nil
	})
}

// writeReplacement writes and checks the replacement for a table, within limit bytes. It returns
// nil if that has turned out not to be worth it.
func (j *job) writeReplacement(ctx context.Context, t pebbledir.Table, limit int64) (r *staged.Replacement, err error) {
	defer func() {
		if r == nil || r.File == nil || err != nil {
			_ = os.Remove(j.Folder.TablePath(t.Number)) // The next run removes one that stays.
		}
	}()
	err = sst.Use(j.dir.Path, t, func(original *sst.Table) error {
		if err := checkSplit(original); err != nil {
			return err
		}
		found, file, err := j.writeFile(ctx, original, limit)
		if err != nil {
			return err
		}
		made := replacementFor(t, found, file)
		if !found.worthReplacing(made.Staged()) {
			return nil
		}
		if err := j.checkReplacement(ctx, original, made); err != nil {
			return err
		}
		r = &made
		return nil
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

// replacementFor describes the replacement of t that a scan has found. file may be nil.
func replacementFor(t pebbledir.Table, found survey, file *staged.File) staged.Replacement {
	return staged.Replacement{Table: t.Number, Identity: t.Identity(), Size: found.size, Against: found.against, Needs: found.needs, File: file}
}

// writeFile scans a table into a staged file. It makes no file if nothing stays.
func (j *job) writeFile(ctx context.Context, original *sst.Table, limit int64) (found survey, file *staged.File, err error) {
	if last := j.surveys[original.Entry.Number]; last.kept == 0 {
		if found, err = j.scanTable(ctx, original, nil); err != nil || found.kept == 0 {
			return found, nil, err
		}
	}
	options, err := writerOptions(original, j.dir.Options)
	if err != nil {
		return found, nil, err
	}
	f, err := j.Folder.CreateTable(original.Entry.Number)
	if err != nil {
		return found, nil, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	out := &outputFile{ctx: ctx, fail: fail, file: f, pacer: j.pacer, limit: limit}
	out.buffer = bufio.NewWriterSize(pacedWriter{out}, writeSize)
	writer := newTableWriter(out, options)
	if found, err = j.scanTable(ctx, original, writer); err != nil {
		fail(err)
	}
	file, errFinish := writer.finish()
	j.written += min(out.size, limit)
	if err := cmp.Or(context.Cause(ctx), errFinish); err != nil || found.kept == 0 {
		return found, nil, err
	}
	return found, file, nil
}

// checkReplacement reads a replacement back as the store would after an apply, and compares it
// with a second scan of the original. It then stamps the file.
func (j *job) checkReplacement(ctx context.Context, original *sst.Table, r staged.Replacement) error {
	if r.File == nil {
		return nil
	}
	path := j.Folder.TablePath(r.Table)
	r.File.Stamp, _ = disk.Stamp(path)
	entry := original.Entry.Replacement(r.Table, uint64(r.File.Size), r.File.Points, r.File.RangeKeys)
	if !original.Entry.Bounds().Covers(entry.Bounds()) || !j.Folder.MatchesChecksum(r) {
		return errDiffers
	}
	replacement, err := sst.OpenPath(path, entry)
	if err != nil {
		return err
	}
	defer replacement.Close() //nolint:errcheck // only read
	c, err := newComparer(replacement)
	if err != nil {
		return err
	}
	_, err = j.scanTable(ctx, original, c)
	if err := cmp.Or(err, c.finish()); err != nil {
		return err
	}
	// tamp has no Split function, so a sign of one here is a filter that lacks a key.
	faulty, err := replacement.ReliesOnSplit()
	if faulty {
		return errDiffers
	}
	return err
}

// errSplit is for an owner that has a Split function under the default comparer's name. Without that
// function tamp could miss keys in the owner's tables, and the owner in tamp's.
var errSplit = unsupported("its keys are divided by a Split function that only its owner's code has")

// checkSplit fails if a table shows that its owner has a Split function.
func checkSplit(table *sst.Table) error {
	relies, err := table.ReliesOnSplit()
	if relies {
		return errSplit
	}
	return err
}

// unsupported returns the error for a store that staging does not understand.
func unsupported(format string, args ...any) error {
	return store.Errorf(store.CodeUnsupported, format+"; the store cannot be staged", args...)
}
