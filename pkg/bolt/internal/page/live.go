package page

import (
	"bytes"
	"context"
	"errors"
	"os"
	"sort"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

// A file that its owner is writing has no state that stays for a whole walk: bbolt may reuse
// the pages of one state as soon as it has committed the next. So a live walk reads one leaf
// at a time, and keeps it only if no commit came meanwhile. After a commit it finds its place
// again from the new root, by the last key. Each leaf is then exactly as some state had it.

// liveTimeout is how long a live walk tries to read one leaf between two commits.
const liveTimeout = 5 * time.Second

// ErrUnreadable says that a live walk met a page that makes no sense. Only a walk under the
// lock can tell whether that is damage.
var ErrUnreadable = store.Errorf(store.CodeBusy, "it could not be read while its owner has it open; try again, or stop the owner to have it checked")

// LiveVisitor receives the content of a live walk in key order, starting inside the root bucket.
type LiveVisitor interface {
	// Put receives a key, the first bytes of its value, and the value's length.
	Put(key, head []byte, length int) error
	// Enter receives a nested bucket. If it returns true, the bucket's content and a Leave follow.
	Enter(name []byte, sequence uint64) (walk bool, err error)
	Leave() error
	// Page receives each page of the current bucket.
	Page(Usage)
}

// Live is a file that its owner may be writing. It takes no lock, and maps nothing.
type Live struct {
	// Meta is the newest state that has been seen.
	Meta
	file *os.File
	// entered holds the roots of the buckets that the walk is in.
	entered map[rootInState]bool
}

// rootInState is a bucket's root page in one state. In a later state the page may be another bucket's.
type rootInState struct {
	root  ID
	state uint64
}

// OpenLive reads the newest state of f.
func OpenLive(ctx context.Context, f *os.File) (*Live, error) {
	l := &Live{file: f, entered: map[rootInState]bool{}}
	return l, l.refresh(ctx)
}

// refresh reads the newest state. It tries a few times, since a meta page that is being
// written looks broken.
func (l *Live) refresh(ctx context.Context) error {
	const attempts = 100
	for range attempts {
		info, err := l.file.Stat()
		if err != nil {
			return err
		}
		meta, err := ReadMeta(l.file, info.Size())
		if !errors.Is(err, store.CodeDamaged) {
			l.Meta = meta
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		time.Sleep(100 * time.Microsecond)
	}
	return ErrUnreadable
}

// superseded reports whether a later state has been committed.
func (l *Live) superseded() (bool, error) {
	next, err := readMetaPage(l.file, int64((l.TxID+1)%2)*int64(l.PageSize))
	return next.TxID > l.TxID, err
}

// betweenCommits repeats read until no commit has come during it.
func (l *Live) betweenCommits(ctx context.Context, read func() error) error {
	for start := time.Now(); time.Since(start) < liveTimeout; {
		errRead := read()
		if superseded, err := l.superseded(); err != nil || !superseded {
			return errors.Join(err, errRead, ctx.Err())
		}
		if err := errors.Join(ctx.Err(), l.refresh(ctx)); err != nil {
			return err
		}
	}
	return store.Errorf(store.CodeBusy, "its owner commits too often for it to be read; try again when the owner is less busy")
}

// Walk gives the file's content to visit.
func (l *Live) Walk(ctx context.Context, visit LiveVisitor) error {
	return l.walk(ctx, &liveBucket{}, visit)
}

// liveBucket is a bucket that is being walked.
type liveBucket struct {
	// parent is nil for the root bucket.
	parent *liveBucket
	name   []byte
	depth  int
	// last is the last key that has been visited, or nil.
	last []byte

	// root is the bucket's root page in the state rootState. It is 0 if that state has no
	// such bucket, or has it inline.
	root      ID
	rootState uint64
	// path leads to the last leaf in the state pathState, and is nil before the first.
	path      []step
	pathState uint64
}

// step is a page, and for a branch the child that the walk is in.
type step struct {
	*liveNode
	child int
}

func (l *Live) walk(ctx context.Context, b *liveBucket, visit LiveVisitor) error {
	if b.depth > MaxDepth {
		return store.Errorf(store.CodeUnsupported, "buckets are nested more than %d deep", MaxDepth)
	}
	// In a damaged file a bucket may hold itself, and each round would read all before it again.
	start := rootInState{b.root, b.rootState}
	if l.entered[start] {
		return ErrUnreadable
	}
	l.entered[start] = true
	defer delete(l.entered, start)
	for {
		if err := l.betweenCommits(ctx, func() error { return l.nextLeaf(b) }); err != nil {
			return err
		}
		if len(b.path) == 0 {
			return nil
		}
		leaf := b.path[len(b.path)-1]
		entries := leaf.entries[leaf.firstAfter(b.last):]
		if len(entries) == len(leaf.entries) {
			// A branch counts together with its first leaf.
			for i := len(b.path) - 1; i >= 0 && b.path[i].child == 0; i-- {
				visit.Page(b.path[i].usage)
			}
		}
		if err := l.visitEntries(ctx, b, entries, visit); err != nil {
			return err
		}
	}
}

// visitEntries gives a leaf's entries to visit, and walks the buckets among them.
func (l *Live) visitEntries(ctx context.Context, b *liveBucket, entries []liveEntry, visit LiveVisitor) error {
	for _, e := range entries {
		b.last = e.Key
		if e.Flags != BucketFlag {
			if err := visit.Put(e.Key, e.Value, e.length); err != nil {
				return err
			}
			continue
		}
		walk, err := visit.Enter(e.Key, e.Sequence())
		if err != nil {
			return err
		}
		if !walk {
			continue
		}
		nested := &liveBucket{parent: b, name: e.Key, depth: b.depth + 1, root: e.NestedRoot(), rootState: b.pathState}
		if nested.root != 0 {
			err = l.walk(ctx, nested, visit)
		} else {
			err = l.visitEntries(ctx, nested, e.inline, visit)
		}
		if err != nil {
			return err
		}
		if err := visit.Leave(); err != nil {
			return err
		}
	}
	return nil
}

// nextLeaf moves the bucket's path to a leaf that may hold keys after the last. It leaves the
// path empty at the bucket's end.
func (l *Live) nextLeaf(b *liveBucket) (err error) {
	if b.path == nil || b.pathState != l.TxID {
		b.pathState = l.TxID
		root, err := l.rootOf(b)
		if root == 0 || err != nil {
			b.path = nil
			return err
		}
		b.path, err = l.descend(nil, root, b.last)
		if err != nil || b.last == nil {
			return err
		}
		if leaf := b.path[len(b.path)-1]; leaf.firstAfter(b.last) < len(leaf.entries) {
			return nil
		}
	}
	for b.path = b.path[:len(b.path)-1]; len(b.path) > 0; b.path = b.path[:len(b.path)-1] {
		if branch := &b.path[len(b.path)-1]; branch.child+1 < len(branch.entries) {
			branch.child++
			b.path, err = l.descend(b.path, branch.entries[branch.child].Child, nil)
			if err == nil && b.path[len(b.path)-1].firstAfter(b.last) > 0 {
				return ErrUnreadable // The leaves are out of order.
			}
			return err
		}
	}
	b.path = nil
	return nil
}

// rootOf returns the bucket's root page in the current state.
func (l *Live) rootOf(b *liveBucket) (ID, error) {
	if b.parent == nil {
		return l.Root, nil
	}
	if b.rootState == l.TxID {
		return b.root, nil
	}
	parentRoot, err := l.rootOf(b.parent)
	if parentRoot == 0 || err != nil {
		return 0, err
	}
	path, err := l.descend(nil, parentRoot, b.name)
	if err != nil {
		return 0, err
	}
	leaf := path[len(path)-1]
	b.root = 0
	b.rootState = l.TxID
	if i := leaf.firstAfter(b.name) - 1; i >= 0 && bytes.Equal(leaf.entries[i].Key, b.name) {
		b.root = leaf.entries[i].NestedRoot()
	}
	return b.root, nil
}

// descend extends path from the page id down to the leaf in which key belongs.
func (l *Live) descend(path []step, id ID, key []byte) ([]step, error) {
	for len(path) <= maxHeight {
		n, err := l.readNode(id)
		if err != nil {
			return nil, err
		}
		if !n.branch {
			return append(path, step{liveNode: n}), nil
		}
		child := max(n.firstAfter(key)-1, 0)
		path = append(path, step{liveNode: n, child: child})
		id = n.entries[child].Child
	}
	return nil, ErrUnreadable
}

// firstAfter returns the index of the first entry whose key is after key.
func (n *liveNode) firstAfter(key []byte) int {
	return sort.Search(len(n.entries), func(i int) bool { return bytes.Compare(n.entries[i].Key, key) > 0 })
}
