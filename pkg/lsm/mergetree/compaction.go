package mergetree

import (
	"context"
	"errors"

	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/levels"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/merge"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/table"
)

// compaction carries out one levels.Task: it merges the task's files and writes new ones.
type compaction struct {
	tree          *Tree
	spec          table.Spec
	expiredBefore int64
	// onRead, if set, is called with the number of input bytes read since its last call.
	onRead func(int64)

	source source
	merger merge.Merger
	deeper *deeperLevels
	out    *output
}

// run performs the plan on the files of from, and returns the edit that installs the
// result. The caller must release that edit. After an error, no new file is left behind.
func (c *compaction) run(ctx context.Context, from *version, plan levels.Task) (_ edit, err error) {
	c.source = source{ctx: ctx, version: from, bulk: true, expiry: &c.tree.options, expiredBefore: c.expiredBefore, onRead: c.onRead}
	c.merger = merge.New(&c.tree.options)
	c.deeper = newDeeperLevels(from, plan.Output)
	c.out = c.tree.newOutput(ctx, c.spec)
	defer c.out.discard()
	for i := 0; i < len(plan.Steps) && err == nil; i++ {
		err = c.step(plan.Steps[i])
	}
	err = errors.Join(err, c.deeper.close())
	if err == nil {
		err = c.out.finish()
	}
	if err != nil {
		return edit{}, err
	}
	result := c.out.edit
	result.vectors = c.deeper.vectors
	c.out.edit = edit{}
	return result, nil
}

// step merges the step's sections, and records its files as removed. A file that is not
// rewritten is added again at the output level.
func (c *compaction) step(step levels.Step) error {
	for i := 0; step.Reads && i < len(step.Sections); i++ {
		err := merge.Each(c.source.union(step.Sections[i]), func(records []merge.Record) error { return c.key(&step, records) })
		if err != nil {
			return err
		}
	}
	e := &c.out.edit
	for _, f := range step.Files() {
		e.removed = append(e.removed, f.Name)
		if !step.Rewrites {
			moved := *f
			moved.Level = c.spec.Level
			e.added = append(e.added, &moved)
		}
	}
	return c.out.endData()
}

// key merges the records of one key, and writes the result and its changelog rows.
func (c *compaction) key(step *levels.Step, records []merge.Record) (err error) {
	var outcome merge.Outcome
	switch o := &c.tree.options; {
	case o.Producer == tableopts.FullCompaction && step.Changelog:
		outcome, err = c.merger.Full(records, c.spec.Level)
	case o.LookupMode() && o.Producer != tableopts.FullCompaction:
		outcome, err = c.merger.Lookup(records, c.deeper)
	default:
		outcome.Result = c.merger.Merge(records)
	}
	for i := 0; err == nil && i < len(outcome.Changelog); i++ {
		err = c.out.changelog.Add(&outcome.Changelog[i])
	}
	if err != nil || !step.Rewrites || outcome.Result == nil || step.DropDeletes && c.merger.IsDelete(outcome.Result) {
		return err
	}
	return c.out.data.Add(outcome.Result)
}
