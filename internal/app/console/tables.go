package console

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/tamp/tamp/pkg/messages"
)

// maxTableBuckets is the most buckets of a hosted table that the page receives and draws.
const maxTableBuckets = 500

// tables returns the hosted tables without their columns and options, which can be most
// of the reply and which the list does not show.
func (a *api) tables(ctx context.Context) (any, time.Duration, error) {
	tables, err := first(messages.MaxTables, a.client.Tables(ctx))
	for i := range tables {
		tables[i].Columns = nil
		tables[i].Options = nil
	}
	return tables, keepList, err
}

// tableView is the reply that describes one hosted table.
type tableView struct {
	Table messages.Table `json:"table"`
	// Total covers all of the table's buckets, including those that Buckets leaves out.
	Total tableTotal `json:"total"`
	// ChangelogBytes is zero if the changelog is empty or its size is unknown.
	ChangelogBytes int64 `json:"changelog_bytes"`
	// Buckets has at most maxTableBuckets entries. Those with a problem come first.
	Buckets   []messages.HostedStatus   `json:"buckets,omitempty"`
	Consumers []messages.ConsumerStatus `json:"consumers,omitempty"`
}

// tableTotal holds the sums over a table's buckets.
type tableTotal struct {
	Partitions int   `json:"partitions"`
	Buckets    int   `json:"buckets"`
	Problems   int   `json:"problems"`
	Records    int64 `json:"records"`
	Bytes      int64 `json:"bytes"`
}

// serveTable replies with a hosted table's definition, buckets and consumers. The names
// are in the query, because they can contain slashes.
func (a *api) serveTable(w http.ResponseWriter, r *http.Request) {
	params := r.URL.Query()
	name := messages.TableName{Database: params.Get("database"), Table: params.Get("table")}
	if err := name.Validate(); err != nil {
		write(w, a.failure(err))
		return
	}
	// The names are quoted so that no two tables share a key, whatever their names contain.
	key := fmt.Sprintf("table %q %q", name.Database, name.Table)
	a.serve(w, r, key, queryTimeout, func(ctx context.Context) (any, time.Duration, error) {
		status, err := a.client.DescribeTable(ctx, name)
		return newTableView(status), keepTable, err
	})
}

// newTableView adds up a table's buckets, and chooses those that the page draws.
func newTableView(status messages.TableStatus) tableView {
	total := tableTotal{Buckets: len(status.Hosted)}
	partitions := map[string]bool{}
	var withProblem, others []messages.HostedStatus
	for _, bucket := range status.Hosted {
		partitions[bucket.Partition] = true
		total.Records += bucket.Records
		total.Bytes += bucket.Bytes
		bucket.LastSkipped = "" // It can quote a row, and the console shows no rows.
		if bucket.Problem != "" {
			withProblem = append(withProblem, bucket)
		} else {
			others = append(others, bucket)
		}
	}
	total.Partitions = len(partitions)
	total.Problems = len(withProblem)
	buckets := slices.Concat(withProblem, others)
	return tableView{
		Table:          status.Table,
		Total:          total,
		ChangelogBytes: status.ChangelogBytes,
		Buckets:        buckets[:min(len(buckets), maxTableBuckets)],
		Consumers:      status.Consumers,
	}
}
