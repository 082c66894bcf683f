package lsmv1

import (
	"cmp"
	"errors"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble"
	"github.com/cockroachdb/pebble/vfs"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/lsm/internal/online"
)

// errStopped fails the writes of a cancelled compaction. The owner's listener never sees
// it.
var errStopped = errors.New("the compaction was cancelled")

// Prepare lets a Shard pace its writes exactly and stop them at once. Call it
// last, and give its result to both pebble.Open and Attach. It changes and
// returns opts as lsm.Prepare does.
func Prepare(opts *pebble.Options) *pebble.Options {
	if opts == nil {
		opts = &pebble.Options{}
	}
	if gatesOf(opts.FS) != nil {
		return opts
	}
	listener := pebble.EventListener{}
	if opts.EventListener != nil {
		listener = *opts.EventListener
	}
	listener.EnsureDefaults(cmp.Or[pebble.Logger](opts.Logger, pebble.DefaultLogger))
	opts.EventListener = &listener
	if opts.FS == nil {
		opts.WithFSDefaults()
	}
	files := &gatedFiles{FS: opts.FS, gates: &online.Gates{}}
	opts.FS = files

	listener.TableCreated = online.Also(listener.TableCreated, files.created)
	listener.CompactionBegin = online.Also(listener.CompactionBegin, func(info pebble.CompactionInfo) { files.gates.Began(info.JobID) })
	listener.CompactionEnd = online.Also(listener.CompactionEnd, func(info pebble.CompactionInfo) { files.gates.Ended(info.JobID) })
	report := listener.BackgroundError
	listener.BackgroundError = func(err error) {
		if !errors.Is(err, errStopped) {
			report(err)
		}
	}

	owners := opts.MaxConcurrentCompactions
	opts.MaxConcurrentCompactions = func() int {
		if owners == nil {
			return online.MinSlots
		}
		return max(owners(), online.MinSlots)
	}
	return opts
}

// gatesOf returns the gates that Prepare put into fs, or nil. It looks through wrappers
// that have an Unwrap method.
func gatesOf(fs vfs.FS) *online.Gates {
	for {
		switch wrapper := fs.(type) {
		case *gatedFiles:
			return wrapper.gates
		case interface{ Unwrap() vfs.FS }:
			fs = wrapper.Unwrap()
		default:
			return nil
		}
	}
}

// gatedFiles is the file system that Prepare installs. Pebble v1 does not tell a file
// system what a file is for, so gatedFiles learns which tables are a compaction's from the
// event that follows their creation.
type gatedFiles struct {
	vfs.FS
	gates *online.Gates
	open  sync.Map // path to *gatedFile
}

// Unwrap lets vfs.Root find the file system underneath.
func (f *gatedFiles) Unwrap() vfs.FS { return f.FS }

func (f *gatedFiles) Create(name string) (vfs.File, error) {
	file, err := f.FS.Create(name)
	if err != nil || !strings.HasSuffix(name, ".sst") {
		return file, err
	}
	gated := &gatedFile{File: file, forget: func() { f.open.Delete(name) }}
	f.open.Store(name, gated)
	return gated, nil
}

// created gives a new table its gate, if a compaction is writing it.
func (f *gatedFiles) created(info pebble.TableCreateInfo) {
	found, _ := f.open.Load(info.Path)
	if file, ok := found.(*gatedFile); ok && info.Reason == "compacting" {
		file.gate = f.gates.For(f.PathDir(info.Path))
	}
}

// gatedFile is a file whose writes pass through a gate if a compaction makes them.
type gatedFile struct {
	vfs.File
	// gate is set before the first write, and stays nil in a flush.
	gate      *online.Gate
	writeback disk.Writeback
	// forget removes the file from gatedFiles.open.
	forget func()
}

func (f *gatedFile) Write(p []byte) (int, error) {
	if f.gate == nil {
		return f.File.Write(p)
	}
	if !f.gate.Admit(len(p)) {
		return 0, errStopped
	}
	return f.gate.Write(f.File, &f.writeback, p)
}

func (f *gatedFile) Close() error {
	f.forget()
	return f.File.Close()
}
