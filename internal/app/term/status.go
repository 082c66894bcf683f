package term

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/tamp/tamp/pkg/messages"
)

// Status prints a cluster's services and executors.
func (p *Printer) Status(status messages.Status) {
	if p.JSON {
		PrintJSON(p, status)
		return
	}
	out := p.Stdout
	if status.Active == "" {
		out.Say("No operation is active.")
	} else {
		out.Say("Operation %s is active.", status.Active)
	}
	if layout := status.Layout.String(); layout != "" {
		out.Say("Migrations aim at: %s.", layout)
	}
	rows := [][]Cell{{Left("SERVICE"), Left("ID"), Left("HOST"), Left("STARTED"), Left("")}}
	for _, s := range status.Services {
		leads := ""
		if s.Epoch > 0 {
			leads = fmt.Sprintf("leads, epoch %d", s.Epoch)
		}
		rows = append(rows, []Cell{Left(string(s.Role)), Left(s.ID), Left(s.Host), Left(Timestamp(s.Started)), Left(leads)})
	}
	out.Say("")
	out.Table(rows)
	out.Say("")
	if len(status.Executors) == 0 {
		out.Say("No executor has registered; start one with `tamp serve executor`.")
		return
	}
	rows = [][]Cell{{Left("EXECUTOR"), Left("STATE"), Left("HOST"), Right("STORES"), Right("HOSTED BUCKETS"), Left("TABLES")}}
	for _, e := range status.Executors {
		state := Left("down").in(Red)
		if e.Up {
			state = Left("up").in(green)
		}
		var tables []string
		for _, t := range e.Tables {
			tables = append(tables, fmt.Sprintf("%s.%s (%d)", t.Database, t.Table, t.Stores))
		}
		rows = append(rows, []Cell{Left(e.Name), state, Left(e.Host), Right(strconv.Itoa(e.Stores)), Right(strconv.Itoa(e.HostedBuckets)), Left(strings.Join(tables, ", "))})
	}
	out.Table(rows)
}
