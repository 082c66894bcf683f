package lsm_test

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/lsm/internal/offline"
	"github.com/tamp/tamp/pkg/lsm/internal/staged"
)

// modelFile is a file of a crashModel.
type modelFile struct {
	content []byte
	synced  bool
}

// entryChange is an atomic change to the names in one directory. A nil file removes the name.
type entryChange struct {
	dir     string
	entries map[string]*modelFile
}

// crashModel follows the changes of an apply, and knows which of them are durable.
type crashModel struct {
	// durable and current hold the files by their paths, and pending leads from one to the other.
	durable, current map[string]*modelFile
	pending          []entryChange
	// images holds each distinct state that a crash could have left so far, by its listing.
	images map[string]crashImage
}

// crashImage holds the contents of files by their paths.
type crashImage map[string][]byte

func newCrashModel(t *testing.T, root string) *crashModel {
	m := &crashModel{durable: map[string]*modelFile{}, images: map[string]crashImage{}}
	for path, content := range readImage(t, root) {
		m.durable[path] = &modelFile{content: content, synced: true}
	}
	m.current = maps.Clone(m.durable)
	m.addImages()
	return m
}

func readImage(t *testing.T, root string) crashImage {
	image := crashImage{}
	testutil.Must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			image[path], err = os.ReadFile(path)
		}
		return err
	}))
	return image
}

func (m *crashModel) change(dir string, entries map[string]*modelFile) {
	m.pending = append(m.pending, entryChange{dir, entries})
	maps.Copy(m.current, entries)
}

// observe follows one change, and adds the images that a crash just after it could leave.
func (m *crashModel) observe(c offline.Change) error {
	dir := filepath.Dir(c.Path)
	switch c.Kind {
	case offline.ChangeCreate:
		// The file has a temporary name at first, under which a kill can leave it.
		interrupted := maps.Clone(m.current)
		interrupted[filepath.Join(dir, "temporary.000000.dbtmp")] = &modelFile{}
		m.addImage(interrupted, 0)
		content, err := os.ReadFile(c.Path)
		if err != nil {
			return err
		}
		m.change(dir, map[string]*modelFile{c.Path: {content: content}})
	case offline.ChangeSyncFile:
		m.current[c.Path].synced = true
	case offline.ChangeRemove:
		m.change(dir, map[string]*modelFile{c.Path: nil})
	case offline.ChangeRename:
		file := m.current[c.Path]
		if filepath.Dir(c.To) == dir {
			m.change(dir, map[string]*modelFile{c.Path: nil, c.To: file})
		} else {
			m.change(filepath.Dir(c.To), map[string]*modelFile{c.To: file})
			m.change(dir, map[string]*modelFile{c.Path: nil})
		}
	case offline.ChangeSyncDir:
		m.pending = slices.DeleteFunc(m.pending, func(pending entryChange) bool {
			if pending.dir == c.Path {
				maps.Copy(m.durable, pending.entries)
			}
			return pending.dir == c.Path
		})
	}
	m.addImages()
	return nil
}

// addImages adds an image for each subset of the pending changes, in which the files that are not
// synced are empty, cut short or whole. The image with all of them whole is what a kill leaves.
func (m *crashModel) addImages() {
	for subset := range 1 << len(m.pending) {
		files := maps.Clone(m.durable)
		for i, pending := range m.pending {
			if subset>>i&1 == 1 {
				maps.Copy(files, pending.entries)
			}
		}
		for halves := range 3 {
			m.addImage(files, halves)
		}
	}
}

// addImage adds the image in which each file that is not synced has that many halves of its content.
func (m *crashModel) addImage(files map[string]*modelFile, halves int) {
	image := crashImage{}
	for path, file := range files {
		if file == nil {
			continue
		}
		image[path] = file.content
		if !file.synced {
			image[path] = file.content[:len(file.content)*halves/2]
		}
	}
	m.images[image.listing()] = image
}

func (image crashImage) listing() string {
	var listing strings.Builder
	for _, path := range slices.Sorted(maps.Keys(image)) {
		fmt.Fprintln(&listing, filepath.Base(path), len(image[path]), pebbledir.Checksum(image[path]))
	}
	return listing.String()
}

func (image crashImage) withoutStaged() crashImage {
	own := maps.Clone(image)
	maps.DeleteFunc(own, func(path string, _ []byte) bool { return filepath.Base(filepath.Dir(path)) == staged.FolderName })
	return own
}

// write makes the image all that is under root. The logs are made after the LOCK file and before
// the MANIFEST, which is how tamp knows a separate log directory to be the store's.
func (image crashImage) write(t failer, root string) {
	testutil.Must(t, os.RemoveAll(root))
	for _, kind := range []pebbledir.Kind{pebbledir.LockFile, pebbledir.WALFile, pebbledir.OtherFile} {
		for path, content := range image {
			own := pebbledir.Classify(filepath.Base(path)).Kind
			if own == kind || kind == pebbledir.OtherFile && own != pebbledir.LockFile && own != pebbledir.WALFile {
				testutil.Must(t, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o600))
			}
		}
	}
}

// inImage names the image in each failure.
type inImage struct {
	*testing.T
	listing string
}

func (i inImage) Fatalf(format string, args ...any) {
	i.Helper()
	i.T.Fatalf("%s\nin the crash image\n%s", fmt.Sprintf(format, args...), i.listing)
}

func TestEveryCrashImageOfAnApplyHasEveryWrite(t *testing.T) {
	t.Parallel()
	each(t, func(t *testing.T, o owner) {
		root := filepath.Join(testutil.Value(filepath.EvalSymlinks(t.TempDir()))(t), "root")
		dir := filepath.Join(root, "db")
		o = o.withSmallMemtable()
		if o.version == 2 {
			o.walDir = filepath.Join(root, "wal")
		}
		content := o.stageSmall(t, dir)
		model := newCrashModel(t, root)
		applied := testutil.Value(o.applyObserved(dir, model.observe))(t)
		// Once the apply has returned, the replaced tables may be deleted.
		replaced := map[string]*modelFile{}
		for _, number := range applied.Replaced {
			replaced[filepath.Join(dir, pebbledir.TableName(number))] = nil
		}
		model.change(dir, replaced)
		model.addImages()
		testutil.Must(t, lsm.Closed(dir).RemoveReplaced(applied))
		model.wantCurrent(t, root)

		t.Logf("%d crash images", len(model.images))
		opened := map[string]bool{}
		for _, listing := range slices.Sorted(maps.Keys(model.images)) {
			image := model.images[listing]
			// The owner does not look into the staged folder, so images that differ only there are one to it.
			if own := image.withoutStaged(); !opened[own.listing()] {
				opened[own.listing()] = true
				own.write(t, root)
				o.wantIntact(inImage{t, listing}, dir, content)
			}
			image.write(t, root)
			o.wantAnotherRound(inImage{t, listing}, dir, content)
		}
	}, oldOwner, owner{version: 1, format: 16}, newOwner)
}

// wantCurrent wants the store's files to be those of the model, so that no change went unreported.
func (m *crashModel) wantCurrent(t *testing.T, root string) {
	want := crashImage{}
	for path, file := range m.current {
		if file != nil {
			want[path] = file.content
		}
	}
	if got := readImage(t, root).listing(); got != want.withoutStaged().listing() {
		t.Fatalf("the store has the files\n%s\nwant those that the reported changes make:\n%s", got, want.withoutStaged().listing())
	}
}

// wantAnotherRound wants an apply, a staging and its apply to work, and to keep every write.
func (o owner) wantAnotherRound(t inImage, dir, content string) {
	if applied := testutil.Value(o.apply(dir, false))(t); applied.Tables == 0 && applied.Stale == "" {
		t.Fatalf("a second apply gave %+v, want it to replace tables or to call the work stale", applied)
	}
	report := testutil.Value(lsm.Closed(dir).Stage(t.Context(), wholeStore))(t)
	if applied := testutil.Value(o.apply(dir, false))(t); applied.Tables != report.Tables || report.Left > 0 {
		t.Fatalf("another round applied %+v of %+v, want all of it and nothing left", applied, report)
	}
	d := o.openReadOnly(t, dir)
	defer d.close()
	d.wantIntact(content)
}
