package term

import (
	"strconv"
	"time"

	"github.com/tamp/tamp/internal/app/demo"
)

// Proofs prints the digests of the demo's stores before and after their compaction.
func (p *Printer) Proofs(proofs []demo.Proof) {
	const shown = 16
	rows := [][]Cell{{Left("STORE"), Right("RECORDS"), Left("SHA-256 BEFORE"), Left("SHA-256 AFTER")}}
	for _, proof := range proofs {
		rows = append(rows, []Cell{Left(proof.Store), Right(strconv.Itoa(proof.After.Records)), Left(proof.Before.SHA256[:shown]), Left(proof.After.SHA256[:shown]).in(green)})
	}
	p.Stdout.Say("")
	p.Stdout.Say("Read back by Pebble and bbolt themselves, the content is unchanged:")
	p.Stdout.Table(rows)
	for _, proof := range proofs {
		if proof.Live != nil {
			p.Stdout.Say("")
			p.Stdout.Say("%s stayed open, and acknowledged %s during its compaction; the worst took %v.",
				proof.Store, Count(proof.Live.Acknowledged, "write"), proof.Live.Worst.Round(10*time.Microsecond))
			p.Stdout.Say("Reopened, it has all %d of them, beside the records above.", proof.Live.Found)
		}
	}
}

// StagedProof prints what the demo's staging has freed, and what it cost the owner.
func (p *Printer) StagedProof(proof demo.StagedProof) {
	p.Stdout.Say("")
	p.Stdout.Say("%s was staged while its owner made %s. The apply took %s, and frees %s.",
		proof.Store, Count(proof.Live.Acknowledged, "write"), Duration(proof.Downtime), SizeOf(proof.Applied.Frees, proof.Applied.Size))
	p.Stdout.Say("Reopened, it has all of those writes, and the same %s as before.", Count(proof.After.Records, "record"))
}

// TableProof prints the changelog of the demo's table.
func (p *Printer) TableProof(proof demo.TableProof) {
	rows := [][]Cell{{Left("KIND"), Left("KEY"), Left("VALUE")}}
	for _, change := range proof.Changelog {
		rows = append(rows, []Cell{Left(change.Kind.String()), Left(change.Key), Left(string(change.Value))})
	}
	p.Stdout.Say("")
	p.Stdout.Say("The changelog of %s:", proof.TableName)
	p.Stdout.Table(rows)
	p.Stdout.Say("Replayed, it gives the same %s as a scan of the compacted table.", Count(proof.Rows, "row"))
}
