package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
)

// tableWide measures how long tables with many buckets take to start and to commit on one executor.
func tableWide(ctx context.Context, b *bench) error {
	for _, buckets := range []int{messages.MaxTableBuckets / 10, messages.MaxTableBuckets} {
		err := tableSetup{executors: 1, buckets: 1}.run(ctx, b, func(h *hostedTable) error { return h.startAndCommit(b, buckets) })
		if err != nil {
			return err
		}
	}
	return nil
}

// startAndCommit creates a table, reads from each of its buckets, and then commits new rows in each.
func (h *hostedTable) startAndCommit(b *bench, buckets int) error {
	const startLimit, commitLimit = 5 * time.Second, 10 * time.Second
	const rowsPerBucket = 20
	name := messages.TableName{Database: "shop", Table: "wide"}
	start := time.Now()
	request := messages.CreateTableRequest{TableName: name, Buckets: buckets, Options: map[string]string{"commit.interval": "1 h"}}
	if _, err := h.client.CreateTable(h.ctx, request); err != nil {
		return err
	}
	table, err := h.client.Table(h.ctx, name)
	if err != nil {
		return err
	}
	if err := wantRows(h.ctx, table, 0); err != nil {
		return err
	}
	took := time.Since(start)
	b.report(fmt.Sprintf("from the creation of %d buckets until each has answered", buckets),
		took.Round(10*time.Millisecond).String(), startLimit.String(), took <= startLimit)

	var rows []messages.Row
	for write := 0; len(rows) < buckets*rowsPerBucket; write++ {
		rows = append(rows, tableRows(write, documentSize)...)
	}
	if _, err := table.Write(h.ctx, rows...); err != nil {
		return err
	}
	start = time.Now()
	_, err = table.Commit(h.ctx, "", "")
	took = time.Since(start)
	if err := errors.Join(err, wantRows(h.ctx, table, len(rows))); err != nil {
		return err
	}
	b.report(fmt.Sprintf("a commit of new rows in %d buckets", buckets), took.Round(10*time.Millisecond).String(), commitLimit.String(), took <= commitLimit)
	return nil
}

// wantRows scans a table, and fails unless it has so many rows.
func wantRows(ctx context.Context, table *client.Table, want int) error {
	rows := 0
	for _, err := range table.Scan(ctx, client.ScanOptions{}) {
		if err != nil {
			return err
		}
		rows++
	}
	if rows != want {
		return fmt.Errorf("the table has %d of %d rows", rows, want)
	}
	return nil
}
