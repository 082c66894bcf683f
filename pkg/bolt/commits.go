package bolt

import (
	"sync"
	"time"

	"go.etcd.io/bbolt"
)

// commitLog knows whether every transaction since some point was really committed.
//
// A commit whose last sync fails has already written its meta page. bbolt then
// forgets which pages readers still need, and reuses them, so that a page shared
// by two states need no longer hold the same.
type commitLog struct {
	mu sync.Mutex
	// through is the newest transaction up to which all are confirmed, and ahead
	// those confirmed out of order.
	through int
	ahead   map[int]bool
}

// watchCommits starts a log under the writer lock, so that no commit is under way.
func (s *fileAccess) watchCommits() (*commitLog, error) {
	writers, err := s.begin(true)
	if err != nil {
		return nil, err
	}
	defer writers.release()
	log := &commitLog{through: writers.tx.ID() - 1, ahead: map[int]bool{}}
	s.g.commits.Store(log)
	return log, nil
}

// expect has tx entered into the log if it commits.
func (l *commitLog) expect(tx *bbolt.Tx) {
	id := tx.ID()
	tx.OnCommit(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.ahead[id] = true
		for l.ahead[l.through+1] {
			l.through++
			delete(l.ahead, l.through)
		}
	})
}

// reach waits until all transactions up to id are confirmed. bbolt calls a commit's
// handlers only after it has let the next writer in.
func (l *commitLog) reach(id int, timeout time.Duration) bool {
	for start := time.Now(); ; time.Sleep(50 * time.Microsecond) {
		l.mu.Lock()
		reached := l.through >= id
		l.mu.Unlock()
		if reached || time.Since(start) >= timeout {
			return reached
		}
	}
}
