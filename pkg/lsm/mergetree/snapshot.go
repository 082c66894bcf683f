package mergetree

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/levels"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/table"
	"github.com/tamp/tamp/pkg/store"
)

// A snapshot has the first version unless its files need the second. That is for combined records, and for
// fields inside others, which a release that knows only the first version would misread.
const firstVersion, combinedVersion = 1, 2

// Snapshot is a tree at one commit: its options, and which files make it up. It is
// an immutable value. The files are kept only until the next commit, unless a View
// from Tree.Committed holds them.
type Snapshot struct{ m manifest }

// manifest is the stored content of a snapshot.
type manifest struct {
	ID       int64             `json:"id"`
	Position uint64            `json:"position"`
	Sequence uint64            `json:"next_sequence"`
	Options  map[string]string `json:"options"`
	Layout   store.Layout      `json:"layout"`
	// LastFull is in Unix milliseconds, or 0.
	LastFull int64          `json:"last_full"`
	Files    []*levels.File `json:"files"`
	// Changelog holds the rows from position ChangelogStart on, in order.
	Changelog      []*levels.File `json:"changelog"`
	ChangelogStart uint64         `json:"changelog_start"`
	LeftOut        LeftOut        `json:"left_out,omitempty"`
}

// LeftOut counts the rows that the merge engines partial-update and aggregation could not apply to
// their key's value, as when a sum would overflow.
type LeftOut struct {
	Rows int64 `json:"rows"`
	// Key and Reason are those of one of the latest.
	Key    []byte `json:"key"`
	Reason string `json:"reason"`
}

// IsZero reports whether no row has been left out.
func (l LeftOut) IsZero() bool { return l.Rows == 0 }

// LeftOut covers all writes that the snapshot holds.
func (s Snapshot) LeftOut() LeftOut {
	leftOut := s.m.LeftOut
	leftOut.Key = bytes.Clone(leftOut.Key)
	return leftOut
}

// File describes one of a snapshot's files. Its content never changes, and its name
// is never used again.
type File struct {
	Name string
	// Level is -1 for a file that only the changelog needs.
	Level      int
	Size, Rows int64
	// Checksum is the CRC-32C of the whole file.
	Checksum uint32
	Layout   store.Layout
}

// ID is the identifier that was given to Commit, or 0 before the first.
func (s Snapshot) ID() int64 { return s.m.ID }

// Position is the highest position given to WriteAt among the writes that the snapshot
// holds.
func (s Snapshot) Position() uint64 { return s.m.Position }

// Options are the options as they were given.
func (s Snapshot) Options() map[string]string { return maps.Clone(s.m.Options) }

// Changelog gives the position of the first changelog row that is kept, and that of
// the next row to come. Positions count a tree's rows from 0.
func (s Snapshot) Changelog() (start, end uint64) {
	end = s.m.ChangelogStart
	for _, f := range s.m.Changelog {
		end += uint64(f.Rows)
	}
	return s.m.ChangelogStart, end
}

// Files lists every file that Restore needs, once.
func (s Snapshot) Files() (files []File) {
	seen := map[string]bool{}
	for i, f := range slices.Concat(s.m.Files, s.m.Changelog) {
		file := File{Name: f.Name, Level: f.Level, Size: f.Size, Rows: f.Rows, Checksum: f.Checksum, Layout: f.Layout}
		if i >= len(s.m.Files) {
			file.Level = -1
		}
		if !seen[f.Name] {
			seen[f.Name] = true
			files = append(files, file)
		}
	}
	return files
}

// MarshalBinary gives versioned msgpack, followed by its CRC-32C.
func (s Snapshot) MarshalBinary() ([]byte, error) {
	version := firstVersion
	if o, err := tableopts.Resolve(s.m.Options); err == nil && (o.Combines() || o.NamesNestedField()) {
		version = combinedVersion
	}
	data, err := codec.Seal(version, s.m)
	return binary.BigEndian.AppendUint32(data, crc32.Checksum(data, table.Castagnoli)), err
}

// UnmarshalBinary reads what MarshalBinary gave, in this release or an earlier one.
func (s *Snapshot) UnmarshalBinary(data []byte) error {
	end := len(data) - crc32.Size
	if end < 0 || binary.BigEndian.Uint32(data[end:]) != crc32.Checksum(data[:end], table.Castagnoli) {
		return store.Errorf(store.CodeDamaged, "the snapshot fails its checksum")
	}
	m, err := codec.Unseal[manifest](firstVersion, data[:end])
	if errors.Is(err, store.CodeUnsupported) {
		m, err = codec.Unseal[manifest](combinedVersion, data[:end])
	}
	if err == nil {
		err = m.check()
	}
	if err == nil {
		s.m = m
	}
	return err
}

// check refuses a manifest with an impossible file, overlapping files in a level, or a bad
// layout.
func (m *manifest) check() error {
	for _, f := range slices.Concat(m.Files, m.Changelog) {
		if f == nil || !table.ValidName(f.Name) || f.Level < 0 || f.Size <= 0 || f.Rows <= 0 {
			return store.Errorf(store.CodeDamaged, "the snapshot lists a file that no tree could have")
		}
	}
	for _, run := range levels.Arrange(m.Files, 0).Runs {
		for i, f := range run[1:] {
			if bytes.Compare(run[i].MaxKey, f.MinKey) >= 0 {
				return store.Errorf(store.CodeDamaged, "the snapshot's files %s and %s overlap within a level", run[i].Name, f.Name)
			}
		}
	}
	return m.Layout.Validate()
}
