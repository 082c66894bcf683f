package term

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tamp/tamp/pkg/messages"
)

// OptionsText formats a table's options as KEY=VALUE, sorted by key.
func OptionsText(options map[string]string) string {
	var all []string
	for _, name := range slices.Sorted(maps.Keys(options)) {
		all = append(all, name+"="+options[name])
	}
	return strings.Join(all, " ")
}

// TableStatus prints a hosted table's definition and its buckets.
func (p *Printer) TableStatus(status messages.TableStatus) {
	out := p.Stdout
	out.field("table", "%s, %s", status.TableName, status.State)
	out.field("created", "%s", Timestamp(status.Created))
	if len(status.Columns) > 0 {
		out.field("key", "%s", strings.Join(status.Key, ","))
		out.field("columns", "%s", columnsText(status.Columns))
	}
	if len(status.Options) > 0 {
		out.field("options", "%s", OptionsText(status.Options))
	}
	out.field("changelog", "%s in stream %s", status.ChangelogSubject, status.ChangelogStream)
	if status.ChangelogBytes > 0 {
		out.field("retained", "%s of changelog", Size(status.ChangelogBytes))
	}
	out.Say("")
	rows := [][]Cell{{Left("PARTITION"), Right("BUCKET"), Left("LEADER"), Right("EPOCH"), Right("SNAPSHOT"), Right("RECORDS"), Right("SIZE"), Left("")}}
	for _, b := range status.Hosted {
		note := Left(b.Problem).in(Red)
		if b.Problem == "" && b.Skipped > 0 {
			note = Left(fmt.Sprintf("skipped %s; the last: %s", Count(int(b.Skipped), "row"), b.LastSkipped)).in(yellow)
		}
		rows = append(rows, []Cell{
			Left(b.Partition), Right(strconv.Itoa(b.Bucket)), Left(b.Leader), Right(strconv.FormatUint(b.LeaderEpoch, 10)),
			Right(strconv.FormatInt(b.Snapshot, 10)), Right(strconv.FormatInt(b.Records, 10)), Right(Size(b.Bytes)), note,
		})
	}
	if len(status.Hosted) <= status.Buckets {
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	out.Table(rows)
	if len(status.Consumers) > 0 {
		out.Say("")
		out.consumers(status.Consumers)
	}
}

// consumers prints how far each named consumer has read.
func (s *Screen) consumers(all []messages.ConsumerStatus) {
	rows := [][]Cell{{Left("CONSUMER"), Right("LAG"), Right("OLDEST"), Left("UPDATED"), Left("")}}
	for _, c := range all {
		oldest := ""
		if !c.Oldest.IsZero() {
			oldest = Duration(time.Since(c.Oldest))
		}
		rows = append(rows, []Cell{Left(c.Name), Right(strconv.FormatInt(c.Lag, 10)), Right(oldest), Left(Timestamp(c.Updated)), consumerNote(c)})
	}
	s.Table(rows)
}

func consumerNote(c messages.ConsumerStatus) Cell {
	switch {
	case c.Lost:
		return Left("changes that it has not read were deleted").in(Red)
	case c.Position == "":
		return Left("has not finished the initial snapshot")
	case c.Partition != "":
		return Left("reads only partition " + c.Partition)
	case c.Unnamed:
		return Left("reads only the unnamed partition")
	}
	return Left("")
}

// columnsText formats columns as NAME:TYPE, in their order.
func columnsText(columns []messages.Column) string {
	var all []string
	for _, column := range columns {
		all = append(all, column.Name+":"+string(column.Type))
	}
	return strings.Join(all, ", ")
}
