package client

import (
	"bytes"
	"cmp"
	"container/heap"
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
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
	// From is the lowest key, and To the key before which the scan ends. Each may be only the first
	// parts of a key that has several. Prefix keeps the keys that start with it. All three apply
	// within each partition.
	From, To, Prefix string
	// Limit, if set, is the most rows of the scan.
	Limit int
	// PageRows, if set, is the most rows to fetch from a bucket at a time.
	PageRows int
}

// Scan returns the table's rows by partition and key, each as an insert. It sees every write
// that was acknowledged before it began, and may see later ones: each page is read anew.
// An error ends the sequence.
func (t *Table) Scan(ctx context.Context, opts ScanOptions) iter.Seq2[messages.Row, error] {
	return func(yield func(messages.Row, error) bool) {
		wanted := true
		count := 0
		err := t.scan(ctx, opts, func(r messages.Row) bool {
			count++
			wanted = yield(r, nil)
			return wanted && count != opts.Limit
		})
		if err != nil && wanted {
			yield(messages.Row{}, err)
		}
	}
}

// scan yields the chosen rows of one partition after the other, until yield returns false.
func (t *Table) scan(ctx context.Context, opts ScanOptions, yield func(messages.Row) bool) error {
	query, after, err := t.scanQuery(opts)
	if err != nil {
		return err
	}
	partitions, err := t.partitionsOf(ctx, opts.Partition, opts.Unnamed)
	if err != nil {
		return err
	}
	for _, partition := range partitions {
		if partition < opts.After.Partition {
			continue
		}
		query.Key = nil
		if partition == opts.After.Partition {
			query.Key = after
		}
		if more, err := t.scanPartition(ctx, partition, query, yield); !more {
			return err
		}
	}
	return nil
}

// scanQuery returns the query for each bucket of a scan, and the stored key of the option After.
func (t *Table) scanQuery(opts ScanOptions) (query catalog.Query, after []byte, err error) {
	if opts.Limit < 0 {
		return query, nil, store.Errorf(store.CodeInvalid, "limit %d is negative", opts.Limit)
	}
	columns := t.definition.Load().Schema
	query = catalog.Query{Verb: catalog.Scan, Room: min(scanMemory/t.buckets, pageSize), Limit: cmp.Or(max(opts.PageRows, 0), opts.Limit)}
	if query.Lower, query.Upper, err = columns.Range(opts.From, opts.To, opts.Prefix); err != nil {
		return query, nil, err
	}
	if len(query.Lower)+len(query.Upper) > 0 {
		query.Verb = catalog.Range
	}
	if opts.After.Key != "" {
		after, err = columns.EncodeKey(opts.After.Key)
	}
	return query, after, err
}

// scanPartition merges the rows of a partition's buckets by key. It returns false once
// yield does.
func (t *Table) scanPartition(ctx context.Context, partition string, query catalog.Query, yield func(messages.Row) bool) (more bool, err error) {
	var all pagers
	for _, b := range catalog.Buckets(t.Definition(), partition) {
		all = append(all, &pager{table: t, bucket: b, query: query})
	}
	if err := inParallel(ctx, all, func(ctx context.Context, p *pager) error { return p.fetch(ctx) }); err != nil {
		return false, err
	}
	all = slices.DeleteFunc(all, func(p *pager) bool { return len(p.rows) == 0 })
	for heap.Init(&all); len(all) > 0; {
		if r, err := all[0].row(0); err != nil || !yield(r) {
			return false, err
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
	// dropped is set if the last fetch has found the bucket's partition dropped.
	dropped bool
}

// fetch reads the next page. A bucket whose partition has been dropped has no more rows.
func (p *pager) fetch(ctx context.Context) (err error) {
	p.answer, err = p.table.ask(ctx, p.bucket, p.query)
	p.dropped = errors.Is(err, catalog.ErrPartitionDropped)
	if p.dropped {
		p.answer = catalog.Answer{}
	} else if err != nil {
		return err
	}
	p.rows, err = p.answer.Rows.Rows(nil)
	if len(p.rows) > 0 {
		p.query.Key = p.rows[len(p.rows)-1].Key
		p.query.Snapshot = p.answer.Snapshot
	}
	return err
}

// row returns one of the page's remaining rows, of which the first is the current one.
func (p *pager) row(i int) (messages.Row, error) {
	key, err := p.table.definition.Load().Schema.KeyText(p.rows[i].Key)
	return messages.Row{Key: key, Value: p.rows[i].Value, Partition: p.bucket.Partition}, err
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
