// Package top holds what the engines share for listing the largest parts of a store.
package top

import "github.com/tamp/tamp/pkg/store"

// Check returns an error unless n parts of a store can be asked for.
func Check(n int) error {
	if n < 1 || n > store.MaxTop {
		return store.Errorf(store.CodeInvalid, "%d parts are out of range; ask for 1 to %d", n, store.MaxTop)
	}
	return nil
}
