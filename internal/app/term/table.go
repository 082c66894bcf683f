package term

import (
	"bufio"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/format/codec"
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
			note = Left(fmt.Sprintf("skipped %s; the last: %s", Count(int(b.Skipped), "invalid record"), b.LastSkipped)).in(yellow)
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
}

// Rows prints rows as JSON Lines, and nothing else, on standard output. With flushEach, no row
// waits in a buffer.
func (p *Printer) Rows(flushEach bool, rows iter.Seq2[messages.Row, error]) error {
	out := bufio.NewWriterSize(p.Stdout, 64<<10)
	defer out.Flush() //nolint:errcheck // the screen keeps the error for finish
	for each, err := range rows {
		var line []byte
		if err == nil {
			line, err = codec.JSON(each)
		}
		if err != nil {
			return err
		}
		p.answered = true
		if p.Stdout.terminal {
			line = []byte(text.Printable(string(line)))
		}
		_, err = out.Write(append(line, '\n'))
		if err == nil && flushEach {
			err = out.Flush()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
