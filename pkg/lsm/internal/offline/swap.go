package offline

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/format/pebbledir"
)

// swap gives a closed store a new version.
//
// Invariant: the MANIFEST that the store names lists only files that are complete and durable. So
// the new tables and the new MANIFEST are synced, with their names, before the one change that
// names it. Until then they are strays, which the owner deletes when it starts.
type swap struct {
	changer
	dir   pebbledir.Dir
	files []pebbledir.File
	moves []move
	// moved counts the moves that have been tried. One that has failed may still have been made.
	moved int
	// manifest is the number of the new MANIFEST.
	manifest uint64
}

// move brings one staged file into the store as a table.
type move struct {
	from  string
	table uint64
}

func (s *swap) path(name string) string { return filepath.Join(s.dir.Path, name) }
func (s *swap) manifestName() string    { return fmt.Sprintf("MANIFEST-%06d", s.manifest) }

// usesCurrent reports whether the store names its MANIFEST in the CURRENT file, and not in the
// name of a marker file.
func (s *swap) usesCurrent() bool { return s.dir.Format == 1 }

// pointerName returns the name of the new marker, or the temporary name of the new CURRENT.
func (s *swap) pointerName() string {
	if s.usesCurrent() {
		return fmt.Sprintf("CURRENT.%06d.dbtmp", s.manifest)
	}
	var last uint64
	for _, f := range s.markers() {
		last = max(last, f.Number)
	}
	return fmt.Sprintf("marker.manifest.%06d.%s", last+1, s.manifestName())
}

func (s *swap) markers() []pebbledir.File {
	return slices.DeleteFunc(slices.Clone(s.files), func(f pebbledir.File) bool { return f.Kind != pebbledir.ManifestMarker })
}

// prepare puts all files of the new version into the store's directory, durably.
func (s *swap) prepare(version pebbledir.Version) error {
	for _, m := range s.moves {
		s.moved++
		if err := s.rename(m.from, s.path(pebbledir.TableName(m.table))); err != nil {
			return err
		}
	}
	if err := s.create(s.path(s.manifestName()), version.Manifest()); err != nil {
		return err
	}
	if s.usesCurrent() {
		if err := s.create(s.path(s.pointerName()), []byte(s.manifestName()+"\n")); err != nil {
			return err
		}
	}
	return s.syncDir(s.dir.Path)
}

// view returns the view in which the prepared version is the store's.
func (s *swap) view() view {
	if s.usesCurrent() {
		return view{current: s.path(s.pointerName())}
	}
	return view{marker: s.pointerName()}
}

// undo takes back what prepare has done.
func (s *swap) undo() (err error) {
	for _, name := range []string{s.manifestName(), s.pointerName()} {
		if errRemove := s.remove(s.path(name)); !errors.Is(errRemove, fs.ErrNotExist) {
			err = errors.Join(err, errRemove)
		}
	}
	for _, m := range s.moves[:s.moved] {
		if errRename := s.rename(s.path(pebbledir.TableName(m.table)), m.from); !errors.Is(errRename, fs.ErrNotExist) {
			err = errors.Join(err, errRename)
		}
	}
	return err
}

// commit makes the prepared version the store's.
func (s *swap) commit() error {
	if s.usesCurrent() {
		if err := s.rename(s.path(s.pointerName()), s.path("CURRENT")); err != nil {
			return err
		}
		return s.syncDir(s.dir.Path)
	}
	if err := s.create(s.path(s.pointerName()), nil); err != nil {
		return err
	}
	// The old marker goes only once the new one is durable, or a power cut could leave neither.
	if err := s.syncDir(s.dir.Path); err != nil {
		return err
	}
	for _, f := range s.markers() {
		_ = s.remove(s.path(f.Name)) // Pebble goes by the newest marker, and removes the others.
	}
	return nil
}

// ChangeKind is a kind of change that an apply makes to files.
type ChangeKind string

// These are the kinds of change.
const (
	ChangeCreate   ChangeKind = "create"
	ChangeSyncFile ChangeKind = "sync file"
	ChangeRename   ChangeKind = "rename"
	ChangeRemove   ChangeKind = "remove"
	ChangeSyncDir  ChangeKind = "sync directory"
)

// Change is one change that an apply has made. To is set for a rename.
type Change struct {
	Kind     ChangeKind
	Path, To string
}

// changer makes the changes of a swap, and shows each to a test.
type changer struct {
	access  disk.Access
	observe func(Change) error
}

// done reports a change, unless it has failed with err.
func (c changer) done(change Change, err error) error {
	if err != nil || c.observe == nil {
		return err
	}
	return c.observe(change)
}

// create makes a synced file with the store's access rules.
func (c changer) create(path string, content []byte) error {
	f, err := createOwned(path, c.access)
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	if err = c.done(Change{Kind: ChangeCreate, Path: path}, err); err == nil {
		err = c.done(Change{Kind: ChangeSyncFile, Path: path}, f.Sync())
	}
	return errors.Join(err, f.Close())
}

func (c changer) rename(from, to string) error {
	return c.done(Change{Kind: ChangeRename, Path: from, To: to}, os.Rename(from, to))
}

func (c changer) remove(path string) error {
	return c.done(Change{Kind: ChangeRemove, Path: path}, os.Remove(path))
}

func (c changer) syncDir(path string) error {
	return c.done(Change{Kind: ChangeSyncDir, Path: path}, disk.SyncDir(path))
}

// view changes what a read-only Disk shows of a store. The zero view shows it as it is.
type view struct {
	// marker is the name of a marker that is listed although it does not exist yet.
	marker string
	// current is the path of the file that is read in place of CURRENT.
	current  string
	hideLogs bool
}

// List returns the names in a directory.
func (d *Disk) List(dir string) ([]string, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer f.Close() //nolint:errcheck // only read
	names, err := f.Readdirnames(-1)
	if d.view.hideLogs {
		names = slices.DeleteFunc(names, func(name string) bool { return filepath.Ext(name) == ".log" })
	}
	if d.view.marker != "" && dir == d.dir.Path {
		names = append(names, d.view.marker)
	}
	return names, err
}
