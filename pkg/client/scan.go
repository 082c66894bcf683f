package client

import (
	"bytes"
	"container/heap"
	"context"
	"iter"
	"slices"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
)

// The pages that a scan holds take about scanMemory together, and none more than pageSize.
const (
	scanMemory = 32 << 20
	pageSize   = 512 << 10
)

// ScanOptions choose the rows of a scan. The zero value takes all.
type ScanOptions struct {
	// Partition, if set, keeps only that one, which must exist.
	Partition string
	// Unnamed keeps only the unnamed partition.
	Unnamed bool
	// After leaves out that row and those before it.
	After messages.RowKey
	// PageRows, if set, is the most rows to fetch from a bucket at a time.
	PageRows int
}

// Scan returns the table's rows by partition and key, each as an insert. It sees every write
// that was acknowledged before it began, and may see later ones: each page is read anew.
// An error ends the sequence.
func (t *Table) Scan(ctx context.Context, opts ScanOptions) iter.Seq2[messages.Row, error] {
	return func(yield func(messages.Row, error) bool) {
		partitions, err := t.partitionsOf(ctx, opts.Partition, opts.Unnamed)
		for more := true; err == nil && more && len(partitions) > 0; partitions = partitions[1:] {
			query := catalog.Query{Verb: catalog.Scan, Room: min(scanMemory/t.definition.Buckets, pageSize), Limit: max(opts.PageRows, 0)}
			if partitions[0] == opts.After.Partition {
				query.Key = []byte(opts.After.Key)
			}
			if partitions[0] >= opts.After.Partition {
				more, err = t.scanPartition(ctx, partitions[0], query, func(r messages.Row) bool { return yield(r, nil) })
			}
		}
		if err != nil {
			yield(messages.Row{}, err)
		}
	}
}

// scanPartition merges the rows of a partition's buckets by key. It returns false once
// yield does.
func (t *Table) scanPartition(ctx context.Context, partition string, query catalog.Query, yield func(messages.Row) bool) (more bool, err error) {
	var all pagers
	for _, b := range catalog.Buckets(t.definition, partition) {
		all = append(all, &pager{table: t, bucket: b, query: query})
	}
	if err := inParallel(ctx, all, func(ctx context.Context, p *pager) error { return p.fetch(ctx) }); err != nil {
		return false, err
	}
	all = slices.DeleteFunc(all, func(p *pager) bool { return len(p.rows) == 0 })
	for heap.Init(&all); len(all) > 0; {
		if !yield(all[0].row()) {
			return false, nil
		}
		if err := all[0].advance(ctx); err != nil {
			return false, err
		}
		if len(all[0].rows) == 0 {
			heap.Pop(&all)
		} else {
			heap.Fix(&all, 0)
		}
	}
	return true, nil
}

// pager reads one bucket. It has no rows only at the end.
type pager struct {
	table  *Table
	bucket catalog.Bucket
	query  catalog.Query
	answer catalog.Answer
	rows   []row.Row
}

// fetch reads the next page.
func (p *pager) fetch(ctx context.Context) (err error) {
	if p.answer, err = p.table.ask(ctx, p.bucket, p.query); err != nil {
		return err
	}
	p.rows, err = p.answer.Rows.Rows(nil)
	if len(p.rows) > 0 {
		p.query.Key = p.rows[len(p.rows)-1].Key
		p.query.Snapshot = p.answer.Snapshot
	}
	return err
}

// row returns the current row.
func (p *pager) row() messages.Row {
	return messages.Row{Key: string(p.rows[0].Key), Value: p.rows[0].Value, Partition: p.bucket.Partition}
}

// advance moves to the next row, and fetches a page if necessary.
func (p *pager) advance(ctx context.Context) error {
	p.rows = p.rows[1:]
	if len(p.rows) == 0 && p.answer.More {
		return p.fetch(ctx)
	}
	return nil
}

// pagers is a heap, by each one's next key.
type pagers []*pager

func (h pagers) Len() int           { return len(h) }
func (h pagers) Less(i, j int) bool { return bytes.Compare(h[i].rows[0].Key, h[j].rows[0].Key) < 0 }
func (h pagers) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *pagers) Push(p any)        { *h = append(*h, p.(*pager)) }

func (h *pagers) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
