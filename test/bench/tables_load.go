package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tamp/tamp/pkg/messages"
)

var orderColumns = []messages.Column{
	{Name: "id", Type: messages.IntColumn}, {Name: "customer", Type: messages.TextColumn}, {Name: "total", Type: messages.NumberColumn},
	{Name: "paid", Type: messages.BoolColumn}, {Name: "placed", Type: messages.TimestampColumn}, {Name: "note", Type: messages.TextColumn},
}

// The forms of one order. Both take its id, customer, total, paid, placed and note.
const (
	orderAsCSV = "%d,%s,%s,%t,%s,\"%s\"\n"
	orderAsRow = `{"key":"%[1]d","value":{"id":%[1]d,"customer":"%s","total":%s,"paid":%t,"placed":"%s","note":"%s"}}` + "\n"
)

// writeOrders writes a file of orders in one form, whose times have the given layout.
func writeOrders(path, header, form, timeLayout string, count int) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(file)
	fmt.Fprint(out, header)
	for i := range count {
		placed := time.Unix(1_790_000_000+int64(i), 0).UTC().Format(timeLayout)
		fmt.Fprintf(out, form, i*7919%count, fmt.Sprint("customer ", i%5000), fmt.Sprintf("%d.%02d", i%900, i%100), i%3 == 0, placed, "leave at the door, please")
	}
	return errors.Join(out.Flush(), file.Close())
}

// orderLoad is one way of loading the orders.
type orderLoad struct {
	name, file string
	typed      bool
}

// arguments creates a fresh table for the load, and returns the command that fills it.
func (l orderLoad) arguments(h *hostedTable) ([]string, error) {
	req := messages.CreateTableRequest{TableName: loadedTable, Buckets: 4}
	args := []string{"table", "write", loadedTable.String(), l.file, "--server", h.url}
	if l.typed {
		req.Key = []string{"id"}
		req.Columns = orderColumns
	} else if filepath.Ext(l.file) == ".csv" {
		args = append(args, "--key", "id")
	}
	_, err := h.client.CreateTable(h.ctx, req)
	return args, err
}

var loadedTable = messages.TableName{Database: "shop", Table: "loaded"}

// time returns how long the load's process takes.
func (l orderLoad) time(h *hostedTable) (time.Duration, error) {
	args, err := l.arguments(h)
	if err != nil {
		return 0, err
	}
	took, _, err := timeProcess(h.ctx, h.tamp, args...)
	return took, errors.Join(err, h.client.DropTable(h.ctx, loadedTable))
}

// memory returns the peak memory of the load's process.
func (l orderLoad) memory(h *hostedTable) (int64, error) {
	args, err := l.arguments(h)
	if err != nil {
		return 0, err
	}
	peak, err := peakMemory(h.ctx, h.tamp, args...)
	return peak, errors.Join(err, h.client.DropTable(h.ctx, loadedTable))
}

func tableLoad(ctx context.Context, b *bench) error {
	const count, runs, header = 1_000_000, 3, "id,customer,total,paid,placed,note\n"
	path := func(name string) string { return filepath.Join(b.dir, name) }
	err := errors.Join(
		writeOrders(path("rows.jsonl"), "", orderAsRow, time.RFC3339, count),
		writeOrders(path("plain.csv"), header, orderAsCSV, time.RFC3339, count),
		writeOrders(path("sheet.csv"), header, orderAsCSV, time.DateTime, count),
		writeOrders(path("large.csv"), header, orderAsCSV, time.RFC3339, 5*count))
	if err != nil {
		return err
	}
	loads := []orderLoad{
		{"the rows form, without columns", path("rows.jsonl"), false},
		{"CSV without columns", path("plain.csv"), false},
		{"CSV into six columns", path("plain.csv"), true},
		{"CSV into six columns, with times like 2026-12-25 14:30:00", path("sheet.csv"), true},
	}
	return tableSetup{executors: 1, buckets: 1}.run(ctx, b, func(h *hostedTable) error {
		times := make([][]time.Duration, len(loads))
		for i := range runs * len(loads) {
			took, err := loads[i%len(loads)].time(h)
			if err != nil {
				return err
			}
			times[i%len(loads)] = append(times[i%len(loads)], took)
		}
		peer := quantile(times[0], 0.5).Seconds()
		for i, l := range loads[1:] {
			took := quantile(times[i+1], 0.5).Seconds()
			b.report("a million rows of "+l.name, fmt.Sprintf("%.1f s against %.1f s for %s, %.0f%% of its speed", took, peer, loads[0].name, 100*peer/took), "at least 70%", peer/took >= 0.7)
		}
		small, errSmall := orderLoad{file: path("plain.csv"), typed: true}.memory(h)
		large, errLarge := orderLoad{file: path("large.csv"), typed: true}.memory(h)
		b.report("the loader's memory", fmt.Sprintf("%s for a million rows, and %s for five million", humanize.Bytes(uint64(small)), humanize.Bytes(uint64(large))),
			"no growth, taken as 1.25×", 4*large <= 5*small)
		return errors.Join(errSmall, errLarge)
	})
}
