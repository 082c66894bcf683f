package lsm

import (
	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/lsm/internal/online"
)

// Prepare lets a Shard pace its writes exactly and stop them at once. Call it
// last, and give its result to both pebble.Open and Attach. It changes and
// returns opts, which may be nil and may open any number of databases.
//
// It wraps the file system, adds an event listener, and allows at least two
// compactions at once, since a manual one in the only slot stalls writers. No
// file comes out differently, and without a running job nothing is held back.
func Prepare(opts *pebble.Options) *pebble.Options {
	if opts == nil {
		opts = &pebble.Options{}
	}
	if gatesOf(opts.FS) != nil {
		return opts
	}
	gates := &online.Gates{}
	listener := pebble.EventListener{}
	if opts.EventListener != nil {
		listener = *opts.EventListener
	}
	// Not AddEventListener, whose defaults would log beside the owner's handlers.
	listener.CompactionBegin = online.Also(listener.CompactionBegin, func(info pebble.CompactionInfo) { gates.Began(info.JobID) })
	listener.CompactionEnd = online.Also(listener.CompactionEnd, func(info pebble.CompactionInfo) { gates.Ended(info.JobID) })
	opts.EventListener = &listener
	if opts.FS == nil {
		opts.WithFSDefaults()
	}
	opts.FS = gatedFiles{opts.FS, gates}

	owners := opts.CompactionConcurrencyRange
	opts.CompactionConcurrencyRange = func() (lower, upper int) {
		lower = 1
		upper = 1
		if owners != nil {
			lower, upper = owners()
		}
		return lower, max(upper, online.MinSlots)
	}
	return opts
}

// gatesOf returns the gates that Prepare put into fs, or nil. It looks through wrappers
// that have an Unwrap method.
func gatesOf(fs vfs.FS) *online.Gates {
	for ; fs != nil; fs = fs.Unwrap() {
		if gated, ok := fs.(gatedFiles); ok {
			return gated.gates
		}
	}
	return nil
}

// gatedFiles is the file system that Prepare installs. It gates the files that compactions
// create.
type gatedFiles struct {
	vfs.FS
	gates *online.Gates
}

func (f gatedFiles) Unwrap() vfs.FS { return f.FS }

func (f gatedFiles) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := f.FS.Create(name, category)
	if err != nil || category != "pebble-compaction" {
		return file, err
	}
	return &gatedFile{File: file, gate: f.gates.For(f.PathDir(name)), kind: pebbledir.Classify(f.PathBase(name)).Kind}, nil
}

// gatedFile is a file whose writes pass through a gate if a compaction makes them.
type gatedFile struct {
	vfs.File
	gate      *online.Gate
	kind      pebbledir.Kind
	writeback disk.Writeback
}

// Write writes p if the gate admits it. A refusal uses ErrCancelledCompaction, because
// after any other error Pebble keeps automatic compactions off the span for 30 seconds.
func (f *gatedFile) Write(p []byte) (int, error) {
	if !f.gate.Admit(len(p)) && compactor.MayRefuse(f.kind, len(p)) {
		return 0, pebble.ErrCancelledCompaction
	}
	return f.gate.Write(f.File, &f.writeback, p)
}
