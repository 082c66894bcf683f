package lsm_test

import (
	"testing"
)

// The sample is a store of format 24 with staged work, as stageSmall has once made it. Its plan
// has version 1, which every later tamp must apply.
func TestStagedWorkOfTheFirstVersionStillApplies(t *testing.T) {
	t.Parallel()
	dir := copyOfStore(t, "testdata/formats/staged-1")
	newOwner.wantApplied(t, dir, 3, newOwner.content(t, dir))
	wantNoStagedFolder(t, dir)
}
