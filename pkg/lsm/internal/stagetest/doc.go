// Package stagetest holds the tests which show that staging and applying never change the content
// of a Pebble store. It has no code of its own.
//
// TestApplyChangesNoContent runs seeded rounds against an owner in another process. The other
// tests each build a case that such rounds do not reach. For a long run, or to repeat one seed:
//
//	CGO_ENABLED=0 go test ./pkg/lsm/internal/stagetest -v -timeout 0 -run NoContent -rounds 2000 -seed 1
//
// A seed fixes the settings, the writes and the order of events. It does not fix the timing of the
// owner's background work or of a kill, so a failure may need -count to come back.
package stagetest
