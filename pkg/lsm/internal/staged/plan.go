// Package staged keeps the staged work of a Pebble store: replacements for some of its tables,
// in a folder inside the store, and a plan that says when each may be applied.
//
// Package trim makes that work while the owner runs, and offline/apply.go swaps it in.
package staged

import (
	"errors"
	"fmt"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/store"
)

// formatVersion is the version of the plan's file and of the folder's layout.
const formatVersion = 1

// Order is a request together with the store that it is for.
type Order struct {
	store.StageRequest
	// Path is the store's directory, and Size the size of its own files.
	Path string
	Size int64
	// Folder is locked, unless the order is a dry run.
	Folder *Folder
}

// Plan lists the replacements that have been staged.
type Plan struct {
	Version int `json:"version"`
	// Format is the store's format major version when it was scanned.
	Format int `json:"format"`
	// Scanned is the newest version of the store that a scan has relied on. All earlier ones
	// are its ancestors.
	Scanned      pebbledir.Position `json:"scanned"`
	Replacements []Replacement      `json:"replacements"`
}

// Replacement says what becomes of one table.
type Replacement struct {
	// Table, Identity and Size describe the original.
	Table    uint64 `json:"table"`
	Identity string `json:"identity"`
	Size     int64  `json:"size"`
	// Against lists the newer tables that it was scanned against. It holds no value that they replace.
	Against []uint64 `json:"against,omitempty"`
	// Needs lists the older tables that must be replaced together with it, because it lacks
	// tombstones that hide their values.
	Needs []uint64 `json:"needs,omitempty"`
	// File is nil if nothing of the table is left.
	File *File `json:"file,omitempty"`
}

// File describes a staged table.
type File struct {
	Size int64 `json:"size"`
	// Checksum is the CRC-32C of the whole file.
	Checksum uint32 `json:"checksum"`
	// Stamp is the file's disk.Stamp from when it was known to have that checksum.
	Stamp     string            `json:"stamp"`
	Points    *pebbledir.Bounds `json:"points,omitempty"`
	RangeKeys *pebbledir.Bounds `json:"range_keys,omitempty"`
}

// Staged is the disk space that the replacement takes.
func (r Replacement) Staged() int64 {
	if r.File == nil {
		return 0
	}
	return r.File.Size
}

// malformed reports whether the replacement has a file that no MANIFEST entry could describe.
func (r Replacement) malformed() bool {
	return r.File != nil && (r.File.Size <= 0 || r.File.Points == nil && r.File.RangeKeys == nil)
}

// Summary sums up the replacements.
func Summary(replacements []Replacement) store.Staging {
	summary := store.Staging{Tables: len(replacements)}
	for _, r := range replacements {
		summary.Staged += r.Staged()
		summary.Frees += r.Size - r.Staged()
	}
	return summary
}

// StaleError says why none of the staged work can be applied.
type StaleError struct{ Reason string }

func (e *StaleError) Error() string { return e.Reason }

// Reason returns the reason in a StaleError, or the empty string for any other error.
func Reason(err error) string {
	if stale, ok := errors.AsType[*StaleError](err); ok {
		return stale.Reason
	}
	return ""
}

// Follow returns the store's current version. It fails with a StaleError unless that descends
// from the version that was scanned, in the same format.
func (f *Folder) Follow(plan Plan, dir pebbledir.Dir) (pebbledir.Version, error) {
	if dir.Format != plan.Format {
		return pebbledir.Version{}, &StaleError{fmt.Sprintf("the store's format has changed from %d to %d", plan.Format, dir.Format)}
	}
	version, err := dir.ReadDescendant(plan.Scanned, f.path(manifestName))
	if errors.Is(err, pebbledir.ErrNoDescent) {
		err = &StaleError{err.Error()}
	}
	return version, err
}

// Valid returns the replacements that can be applied to version together. Each has its original
// in the version, passes intact, and has all that it needs among the others.
func Valid(replacements []Replacement, version pebbledir.Version, intact func(Replacement) bool) []Replacement {
	// A replacement needs only those that were staged before it, so one pass in order is enough.
	var kept []Replacement
	accepted := make(map[uint64]bool, len(replacements))
	for _, r := range replacements {
		original, live := version.Tables[r.Table]
		ok := live && original.Identity() == r.Identity && !accepted[r.Table] && intact(r)
		for _, needed := range r.Needs {
			ok = ok && accepted[needed]
		}
		if ok {
			accepted[r.Table] = true
			kept = append(kept, r)
		}
	}
	return kept
}
