package pebbledir

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/tamp/tamp/pkg/store"
)

// Position identifies a version by the MANIFEST and the records that lead to it.
type Position struct {
	Manifest string `json:"manifest"`
	Records  int    `json:"records"`
	// Digest is the SHA-256 of those records.
	Digest string `json:"digest"`
}

// ErrNoDescent says that a store cannot be shown to have come from an earlier version of itself.
var ErrNoDescent = errors.New("the store cannot be shown to descend from the one that was scanned; " +
	"it was restored, compacted, or restarted several times")

// history is what one MANIFEST holds.
type history struct {
	// first holds the tables after the first record, and last is the version after the last.
	first map[uint64]Table
	last  Version
	// passes is set if the MANIFEST leads through the position that was asked for.
	passes bool
}

// readHistory replays the MANIFEST at path, which has the given name in its store.
func readHistory(path, name string, through Position) (history, error) {
	h := history{last: newVersion()}
	position := Position{Manifest: name}
	digest := sha256.New()
	_, err := eachRecord(path, func(record []byte) error {
		digest.Write(binary.BigEndian.AppendUint64(nil, uint64(len(record))))
		digest.Write(record)
		position.Records++
		if position.Records == through.Records {
			h.passes = hex.EncodeToString(digest.Sum(nil)) == through.Digest
		}
		err := h.last.apply(record)
		if position.Records == 1 {
			h.first = maps.Clone(h.last.Tables)
		}
		return err
	})
	if err == nil && h.last.NextFile == 0 {
		err = damaged("%s holds no record", name)
	}
	position.Digest = hex.EncodeToString(digest.Sum(nil))
	h.last.Position = position
	return h, err
}

// ReadDescendant is ReadVersion for a store that must have come from the version at from by its
// owner's own changes. Otherwise it fails with ErrNoDescent. kept is the path of a link to
// from's MANIFEST, which is used once the owner has deleted that.
//
// Table numbers, sizes and sequence numbers do not show descent, because a store that was restored
// from a backup uses them again. So from's MANIFEST must still start with the same records, and
// each later one must start with the tables at the end of an earlier one.
func (d Dir) ReadDescendant(from Position, kept string) (Version, error) {
	h, err := readHistory(filepath.Join(d.Path, from.Manifest), from.Manifest, from)
	if errors.Is(err, fs.ErrNotExist) && from.Manifest != d.Manifest {
		h, err = readHistory(kept, from.Manifest, from)
	}
	switch {
	case from.Manifest != d.Manifest && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, store.CodeDamaged)):
		return Version{}, ErrNoDescent
	case err != nil:
		return Version{}, err
	case !h.passes:
		return Version{}, ErrNoDescent
	case from.Manifest == d.Manifest:
		return h.last, nil
	}
	later, err := d.manifestsAfter(from.Manifest)
	if err != nil {
		return Version{}, err
	}
	reached := []Version{h.last}
	for _, name := range later {
		h, err := readHistory(filepath.Join(d.Path, name), name, Position{})
		switch {
		case name != d.Manifest && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, store.CodeDamaged)):
			continue // The owner has deleted it, or crashed while writing it.
		case err != nil:
			return Version{}, err
		case !slices.ContainsFunc(reached, func(v Version) bool { return maps.EqualFunc(v.Tables, h.first, sameTable) }):
			return Version{}, ErrNoDescent
		case name == d.Manifest:
			return h.last, nil
		}
		reached = append(reached, h.last)
	}
	return Version{}, ErrNoDescent
}

// manifestsAfter lists the MANIFEST files that are newer than the named one, the oldest first.
func (d Dir) manifestsAfter(name string) (later []string, err error) {
	entries, err := os.ReadDir(d.Path)
	for _, entry := range entries {
		if f := Classify(entry.Name()); f.Kind == ManifestFile && f.Number > Classify(name).Number {
			later = append(later, f.Name)
		}
	}
	slices.SortFunc(later, func(a, b string) int { return cmp.Compare(Classify(a).Number, Classify(b).Number) })
	return later, err
}

// sameTable reports whether two entries describe one table on one level.
func sameTable(a, b Table) bool { return a.Level == b.Level && a.Identity() == b.Identity() }

// Identity returns a digest of all that stays the same in a table's entry while the table lives.
func (t Table) Identity() string {
	t.NeedsCompaction = false
	t.Level = 0
	sum := sha256.Sum256(binary.AppendUvarint(t.encode(), t.File))
	return hex.EncodeToString(sum[:12])
}
