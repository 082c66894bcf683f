package record

import (
	"slices"
	"strings"
	"testing"

	"github.com/tamp/tamp/pkg/store"
)

func TestAResultsMembersAreBoundedAndCopied(t *testing.T) {
	long := strings.Repeat("x", 1000)
	given := slices.Repeat([]store.Member{{Name: long, ID: long, Version: long, Alarm: long, Skipped: long}}, 100)
	got := Result(store.Result{Members: given}).Members
	m := got[0]
	if length := len(m.Name + m.ID + m.Version + m.Alarm + m.Skipped); len(got) != maxMembers || length > 2*maxSubject+3*maxWord {
		t.Errorf("got %d members with %d bytes of text, want %d short ones", len(got), length, maxMembers)
	}
	if given[0].Name != long {
		t.Error("the given members were changed, want a copy")
	}
}
