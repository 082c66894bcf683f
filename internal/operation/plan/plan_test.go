package plan

import (
	"slices"
	"testing"

	"github.com/tamp/tamp/pkg/messages"

	"github.com/tamp/tamp/pkg/store"
)

func entry(executor, name string, hosted messages.TableID) Entry {
	return Entry{
		Executor: executor,
		Bucket:   messages.Bucket{Database: "shop", Table: "orders", Name: name},
		Hosted:   hosted,
	}
}

func TestARetryFollowsMovedBucketsAndLeavesOutOnlyWhatIsGoneForGood(t *testing.T) {
	moved := entry("b", "0", "kept")
	missing := entry("a", "1", "")
	left := []Entry{entry("gone", "0", "kept"), missing, entry("a", "2", "dropped"), entry("gone", "3", "")}
	req := messages.CompactRequest{Scope: messages.Scope{Cluster: true}, Retry: "old"}
	p, leftOut, err := Retry([]Entry{moved, entry("a", "done", "")}, req, left, []string{"gone"})
	if err != nil || leftOut != 2 || !slices.Equal(p.Entries, []Entry{moved, missing}) {
		t.Errorf("got %+v, %d left out and error %v; want %+v and 2 left out", p, leftOut, err, []Entry{moved, missing})
	}
}

func TestADottedDatabaseSuggestsATable(t *testing.T) {
	_, err := Build([]Entry{entry("a", "0", "")}, messages.CompactRequest{Scope: messages.Scope{Database: "shop.orders"}})
	if err == nil || store.RemedyOf(err) != (store.Remedy{Kind: store.RemedyNameTable, Subject: "shop.orders"}) {
		t.Errorf("got error %v, want one whose remedy names the table shop.orders", err)
	}
}
