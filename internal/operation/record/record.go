// Package record is the stored form of an operation record, and keeps it within
// its size.
package record

import (
	"encoding/json"
	"slices"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// Version is the format of the record.
const Version = 1

// maxRecent is how many results the record holds before they move to a delta.
// Most folds are then one plain write: on a single server, an atomic batch
// costs ten times as much.
const maxRecent = 32

// Decode reads the stored value of op.<id>, which is nil if there is none.
func Decode(id messages.OperationID, value []byte) (messages.Operation, error) {
	var op messages.Operation
	if value == nil {
		return op, store.WithRemedy(store.Errorf(store.CodeNotFound, "no operation %s: the id is unknown, or its record has expired", id),
			store.Remedy{Kind: store.RemedyListKept})
	}
	err := json.Unmarshal(value, &op)
	switch {
	case op.Fold.Version > Version:
		return op, codec.NewerFormat(op.Fold.Version, Version)
	case err != nil || op.ID != id:
		return op, store.Errorf(store.CodeDamaged, "the record of operation %s is unreadable", id)
	}
	return op, nil
}

// Packed is a record that is ready to be written.
type Packed struct {
	Record messages.Operation
	JSON   []byte
	// Deltas are the results that have just left the record, which counts them.
	Deltas [][]messages.BucketStatus
}

// Pack fits op into a message. Results move out to deltas first; only then
// does what is there for people's sake give way.
func Pack(op messages.Operation) (Packed, error) {
	p := Packed{Record: op}
	if len(op.Recent) <= maxRecent {
		if fits, err := p.encode(); fits || err != nil {
			return p, err
		}
	}
	var err error
	if p.Deltas, err = split(op.Recent); err != nil {
		return p, err
	}
	p.Record.Recent = nil
	p.Record.Fold.Deltas += len(p.Deltas)
	p.Record.Jobs = slices.Clone(op.Jobs)
	for _, shed := range shedding {
		shed(&p.Record)
		if fits, err := p.encode(); fits || err != nil {
			return p, err
		}
	}
	return p, store.Errorf(store.CodeInternal, "the record takes %d bytes at its smallest", len(p.JSON))
}

var shedding = []func(*messages.Operation){
	func(*messages.Operation) {},
	func(op *messages.Operation) {
		for i := range op.Jobs {
			job := &op.Jobs[i]
			job.Bucket, job.Progress.Waiting = text.Clip(job.Bucket, 48), text.Clip(job.Progress.Waiting, 48)
		}
	},
	func(op *messages.Operation) {
		op.Waits = nil
		for i, job := range op.Jobs {
			op.Jobs[i] = messages.Job{Grant: job.Grant}
		}
	},
}

func (p *Packed) encode() (fits bool, err error) {
	p.JSON, err = codec.JSON(p.Record)
	return len(p.JSON) <= messages.MaxMessageSize, err
}

// split cuts results into deltas by their encoded size.
func split(results []messages.BucketStatus) ([][]messages.BucketStatus, error) {
	const room = messages.MaxMessageSize - 64 // less the envelope
	var deltas [][]messages.BucketStatus
	size := room
	for _, result := range results {
		data, err := codec.Pack(result)
		if err != nil {
			return nil, err
		}
		if size += len(data); size > room {
			deltas, size = append(deltas, nil), len(data)
		}
		deltas[len(deltas)-1] = append(deltas[len(deltas)-1], result)
	}
	return deltas, nil
}
