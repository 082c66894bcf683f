package tablehost

import (
	"maps"
	"sync"
	"time"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/pkg/lsm/mergetree"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// pinTimeout is how long a reader of the base may take between two pages.
	pinTimeout = 5 * time.Minute
	// repeatTimeout is how long its last page can be asked for again.
	repeatTimeout = 20 * time.Second
	maxReaders    = 1024
)

// pins hold the local files of the latest confirmed snapshot, and of those that readers
// of the changelog are starting from.
type pins struct {
	mu      sync.Mutex
	newest  int64
	commits map[int64]*mergetree.Commit
	readers map[string]reader
	cursor  cursor
	// failure is why the last attempt to publish the changelog has failed, if it has.
	failure error
}

// reader is a client that is reading a snapshot's rows before it follows the changelog.
type reader struct {
	snapshot int64
	until    time.Time
	// finished is set once it has been given its last page.
	finished bool
}

// replace makes commit the latest snapshot, and closes those that no reader needs.
func (p *pins) replace(id int64, commit *mergetree.Commit) {
	p.mu.Lock()
	if p.commits == nil {
		p.commits = map[int64]*mergetree.Commit{}
		p.readers = map[string]reader{}
	}
	p.newest = id
	p.commits[id] = commit
	p.mu.Unlock()
	p.expire(time.Now())
}

func (p *pins) latest() *mergetree.Commit {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.commits[p.newest]
}

func (p *pins) published(at cursor) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cursor = at
}

func (p *pins) setPublishFailure(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failure = err
}

func (p *pins) publishFailure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failure
}

// changelogRowCount returns how many changelog rows the bucket has produced up to its
// latest snapshot.
func (p *pins) changelogRowCount() uint64 {
	_, end := p.latest().Snapshot.Changelog()
	return end
}

func (p *pins) allPublished() bool { return p.hasPublished(p.changelogRowCount()) }

func (p *pins) hasPublished(rows uint64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cursor.known && p.cursor.rows >= rows
}

// hold pins snapshot id for the named reader, and returns it with its id and the revision
// of the changelog's cursor. A reader that asks twice for catalog.Latest gets the same
// snapshot.
func (p *pins) hold(name string, id int64, finished bool) (_ *mergetree.Commit, _ int64, published uint64, _ error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	known, again := p.readers[name]
	switch {
	case !again && len(p.readers) == maxReaders:
		return nil, 0, 0, store.Errorf(store.CodeBusy, "%d readers are starting on this bucket's changelog", maxReaders)
	case id == catalog.Latest && again:
		id = known.snapshot
	case id == catalog.Latest:
		id = p.newest
	case p.commits[id] == nil:
		return nil, 0, 0, store.Errorf(store.CodeNotFound,
			"snapshot %d is no longer held, since its bucket has moved or its reader paused for %v; start the changelog again", id, pinTimeout)
	}
	keep := pinTimeout
	if finished {
		keep = repeatTimeout
	}
	p.readers[name] = reader{id, time.Now().Add(keep), finished}
	return p.commits[id], id, p.cursor.revision, nil
}

// expire forgets the readers that have timed out, and closes the snapshots that nobody
// needs.
func (p *pins) expire(now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.readers, func(_ string, r reader) bool { return r.until.Before(now) })
	needed := map[int64]bool{p.newest: true}
	for _, r := range p.readers {
		needed[r.snapshot] = true
	}
	for id, commit := range p.commits {
		if !needed[id] {
			commit.Close()
			delete(p.commits, id)
		}
	}
}

// sizes returns the bytes of a commit, and those that only readers at work hold.
// The changelog's files do not count: they go once they are published.
func (p *pins) sizes(of *mergetree.Commit) (live, pinned int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	seen := map[string]bool{}
	add := func(commit *mergetree.Commit, to *int64) {
		for _, f := range commit.Snapshot.Files() {
			if f.Level >= 0 && !seen[f.Name] {
				seen[f.Name] = true
				*to += f.Size
			}
		}
	}
	add(of, &live)
	for _, r := range p.readers {
		if !r.finished {
			add(p.commits[r.snapshot], &pinned)
		}
	}
	return live, pinned
}

func (p *pins) close() {
	for _, commit := range p.commits {
		commit.Close()
	}
}
