package tablehost

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/pkg/lsm/mergetree"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

// requestTimeout bounds one JetStream request that will be repeated.
const requestTimeout = 3 * time.Second

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// start brings the bucket to its latest snapshot.
func (t *term) start() (err error) {
	if t.streams, err = t.session.streamsOf(t.ctx, t.bucket.table.ID); err != nil {
		return err
	}
	if err := t.fenceReaders(); err != nil {
		return err
	}
	if err := t.restore(); err != nil {
		return err
	}
	commit, err := t.tree.Committed()
	if err != nil {
		return err
	}
	t.pins.replace(t.head.Latest().ID, commit)
	t.applied.Store(commit.Snapshot.Position())
	return t.checkAnchor(commit.Snapshot.Position())
}

// checkAnchor checks that the log still has the snapshot's last batch, which trimming
// keeps. A consumer would not notice if the log had lost that batch and later ones.
func (t *term) checkAnchor(position uint64) error {
	if position == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(t.ctx, requestTimeout)
	defer cancel()
	msg, err := t.streams.log.GetMsg(ctx, position)
	if errors.Is(err, jetstream.ErrMsgNotFound) || err == nil && msg.Subject != t.bucket.id.LogSubject() {
		return store.Errorf(store.CodeDamaged, "stream %s has lost message %d and perhaps later writes; restore it from a backup of NATS",
			streams.Log(t.bucket.table.ID), position)
	}
	return err
}

// restore opens the merge tree at the latest snapshot, and downloads the files that are
// not on disk.
func (t *term) restore() (err error) {
	config := mergetree.Config{
		Options:         t.definition.Parsed.Tree,
		FS:              cacheFS{vfs.Default},
		Cache:           t.session.cache,
		FilePrefix:      epochPrefix(t.epoch),
		FollowFlushes:   true,
		MaxCombinedSize: catalog.MaxCombinedSize,
	}
	if len(t.head.Snapshots) == 0 {
		if err = os.RemoveAll(t.bucket.path()); err == nil {
			t.tree, err = mergetree.Open(t.bucket.path(), config)
		}
		return err
	}
	latest, err := t.fetchSnapshot(t.head.Latest())
	if err != nil {
		return err
	}
	t.kept = [][]string{namesOf(latest, t.head.Latest())}
	t.confirmed.Store(new(t.kept[0]))
	for _, older := range t.head.Snapshots[1:] {
		// Nothing is restored from it, so it may be missing.
		s, err := t.fetchSnapshot(older)
		if err != nil && !errors.Is(err, store.CodeDamaged) {
			return err
		}
		t.kept = append(t.kept, namesOf(s, older))
	}
	for _, names := range t.kept {
		for _, name := range names {
			t.stored[name] = true
		}
	}
	if err := os.MkdirAll(t.bucket.path(), 0o700); err != nil {
		return err
	}
	for _, f := range latest.Files() {
		if err := t.fetchFile(f); err != nil {
			return t.explainFetch(t.head.Latest(), f.Name, err)
		}
	}
	t.tree, err = mergetree.Restore(t.bucket.path(), latest, config)
	return err
}

// namesOf lists the objects of a snapshot: its own, and then its files.
func namesOf(s mergetree.Snapshot, pointer catalog.Snapshot) []string {
	names := []string{pointer.Object}
	for _, f := range s.Files() {
		names = append(names, f.Name)
	}
	return names
}

// object returns a file's name in the snapshot store.
func (t *term) object(name string) string { return t.bucket.id.Directory() + "/" + name }

// fetchSnapshot downloads and decodes the snapshot that pointer names.
func (t *term) fetchSnapshot(pointer catalog.Snapshot) (s mergetree.Snapshot, err error) {
	var data bytes.Buffer
	if err = t.session.snapshots.Get(t.ctx, t.object(pointer.Object), &data); err == nil {
		err = s.UnmarshalBinary(data.Bytes())
	}
	if err == nil && s.ID() != pointer.ID {
		err = store.Errorf(store.CodeDamaged, "it is snapshot %d", s.ID())
	}
	return s, t.explainFetch(pointer, pointer.Object, err)
}

// explainFetch adds the cause and the way out to the error of a download.
func (t *term) explainFetch(pointer catalog.Snapshot, name string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, store.CodeNotFound) && pointer.Store != t.session.snapshots.String():
		return store.WithRemedy(store.Errorf(store.CodeDamaged, "snapshot %d is in %s, and this executor reads %s; give all executors the same snapshot store",
			pointer.ID, pointer.Store, t.session.snapshots),
			store.Remedy{Kind: store.RemedyShareSnapshots})
	case errors.Is(err, store.CodeNotFound):
		return store.Errorf(store.CodeDamaged, "snapshot %d lacks %s in %s; put it back from a backup", pointer.ID, t.object(name), t.session.snapshots)
	case errors.Is(err, store.CodeDamaged):
		return store.Errorf(store.CodeDamaged, "%s of snapshot %d in %s is corrupt (%w); put it back from a backup", t.object(name), pointer.ID, t.session.snapshots, err)
	}
	return fmt.Errorf("fetch %s from %s: %w", t.object(name), t.session.snapshots, err)
}

// fetchFile downloads a file, unless the local copy has the right checksum. A download
// needs no sync or rename, because whatever a crash leaves of it is checked again.
func (t *term) fetchFile(f mergetree.File) error {
	path := filepath.Join(t.bucket.path(), f.Name)
	if cached, err := os.Open(path); err == nil {
		err = copyChecked(f, io.Discard, func(w io.Writer) error { _, err := io.Copy(w, cached); return err })
		if errors.Join(err, cached.Close()) == nil {
			t.cached = true
			return nil
		}
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	err = copyChecked(f, file, func(w io.Writer) error { return t.session.snapshots.Get(t.ctx, t.object(f.Name), w) })
	return errors.Join(err, file.Close())
}

// copyChecked passes what produce writes on to a writer, and verifies it against f's
// checksum.
func copyChecked(f mergetree.File, to io.Writer, produce func(io.Writer) error) error {
	sum := crc32.New(castagnoli)
	if err := produce(io.MultiWriter(sum, to)); err != nil {
		return err
	}
	return checkSum(f, sum.Sum32())
}

func checkSum(f mergetree.File, sum uint32) error {
	if sum != f.Checksum {
		return store.Errorf(store.CodeDamaged, "%s fails its checksum", f.Name)
	}
	return nil
}
