package tablehost

import (
	"bytes"
	"fmt"
	"io"
	"slices"

	"github.com/tamp/tamp/pkg/lsm/mergetree"
	"github.com/tamp/tamp/pkg/store"
)

// repair uploads again the files of the latest snapshot that a sweep did not find in the
// snapshot store. No snapshot that needs such a file is confirmed until it is back.
func (t *term) repair() error {
	if lost := t.lost.Swap(nil); lost != nil {
		for _, name := range *lost {
			delete(t.stored, name)
		}
	}
	if len(t.kept) == 0 {
		return nil
	}
	for _, name := range t.kept[0] {
		if t.stored[name] {
			continue
		}
		if err := t.session.withUploadSlot(t.ctx, func() error { return t.uploadAgain(name) }); err != nil {
			return fmt.Errorf("snapshot %d lacks %s in %s, and uploading it again fails: %w", t.head.Latest().ID, t.object(name), t.session.snapshots, err)
		}
		t.stored[name] = true
		t.bucket.log.Warn("the snapshot store had lost a file; uploaded it again", "file", t.object(name), "store", t.session.snapshots.String())
	}
	return nil
}

// uploadAgain uploads one file of the latest snapshot, or the snapshot's own object, from
// the local copy.
func (t *term) uploadAgain(name string) error {
	if !t.session.lease.Held() {
		return errDeposed
	}
	commit := t.pins.latest()
	files := commit.Snapshot.Files()
	i := slices.IndexFunc(files, func(f mergetree.File) bool { return f.Name == name })
	if i < 0 {
		data, err := commit.Snapshot.MarshalBinary()
		if err != nil {
			return err
		}
		return t.session.snapshots.Put(t.ctx, t.object(name), bytes.NewReader(data), int64(len(data)))
	}
	// Checked first, so that a bad copy cannot replace one that was put back meanwhile.
	local, err := commit.Open(name)
	if err != nil {
		return err
	}
	err = copyChecked(files[i], io.Discard, func(w io.Writer) error { _, err := io.Copy(w, local); return err })
	_ = local.Close()
	if err != nil { // it was only read
		return store.Errorf(store.CodeDamaged, "the local copy is bad too (%w); put it back from a backup", err)
	}
	return t.uploadFile(t.ctx, commit, files[i])
}

// missingFrom returns the names that are not in listed.
func missingFrom(names, listed []string) []string {
	there := make(map[string]bool, len(listed))
	for _, name := range listed {
		there[name] = true
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return there[name] })
}
