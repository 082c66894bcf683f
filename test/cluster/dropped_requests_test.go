package cluster

import (
	"context"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/tablehost"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/streams"
)

// A cluster drops requests for a stream that is electing its leader. The planner writes one
// description at a time, so a long wait for such a request would hold up all later ones.
func TestATableIsDescribedWhileNATSDropsRequestsForItsChangelog(t *testing.T) {
	r := singleNodeRig(t)
	r.tableExecutor("a", tablehost.Config{})
	tb := r.table(1, "changelog-producer=lookup")
	tb.write(generation(20, 1)...)
	tb.commit()
	changelogInfo := "$JS.API.STREAM.INFO." + streams.Changelog(tb.Definition().ID)
	describe := func() messages.TableStatus {
		ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
		defer cancel()
		return testutil.Value(r.client.DescribeTable(ctx, orders))(r)
	}

	stopDropping := r.nats.Drop(r.T, changelogInfo)
	if status := describe(); status.ChangelogBytes != 0 || len(status.Hosted) != 1 || status.Hosted[0].Leader != "a" {
		r.Errorf("got %+v, want one bucket on executor a, and a changelog of unknown size", status)
	}
	stopDropping()
	if status := describe(); status.ChangelogBytes == 0 {
		r.Errorf("got %+v, want the changelog's size", status)
	}
}
