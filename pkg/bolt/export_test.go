package bolt

import "github.com/tamp/tamp/pkg/bolt/internal/swap"

// At is the store at path, which calls do before one step of its swap.
func At(path string, step swap.Step, do func() error) *ClosedStore {
	s := Closed(path)
	s.hook = func(now swap.Step) error {
		if now != step {
			return nil
		}
		return do()
	}
	return s
}
