// Package record encodes and decodes the operation record, and keeps it within the size of one
// message.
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

// maxRecent is how many results the record holds before they move to a delta, which is a KV key of
// its own. Most folds then need only one plain write. On a single server, an atomic batch costs ten
// times as much.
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

// Pack encodes op so that it fits in a message. It first moves the recent results out to deltas. If
// that is not enough, it shortens and then drops the details that only people read.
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
	for _, shrink := range shrinkSteps {
		shrink(&p.Record)
		if fits, err := p.encode(); fits || err != nil {
			return p, err
		}
	}
	return p, store.Errorf(store.CodeInternal, "the record takes %d bytes at its smallest", len(p.JSON))
}

// shrinkSteps are tried in order until the record fits. The first changes nothing, because moving
// the results out may have been enough.
var shrinkSteps = []func(*messages.Operation){
	func(*messages.Operation) {},
	func(op *messages.Operation) {
		for i := range op.Jobs {
			job := &op.Jobs[i]
			job.Bucket = text.Clip(job.Bucket, 48)
			job.Progress.Waiting = text.Clip(job.Progress.Waiting, 48)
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
		size += len(data)
		if size > room {
			deltas = append(deltas, nil)
			size = len(data)
		}
		deltas[len(deltas)-1] = append(deltas[len(deltas)-1], result)
	}
	return deltas, nil
}
