package levels

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/tamp/tamp/internal/format/tableopts"
)

// Section is a group of files whose key ranges overlap, directly or through other files.
// It arranges them in as few runs as possible, so a run's files may be of different
// levels.
type Section []Run

// Partition cuts files into disjoint sections, in key order.
func Partition(files []*File) (sections []Section) {
	var sectionEnd []byte
	for _, f := range slices.SortedStableFunc(slices.Values(files), func(a, b *File) int {
		return cmp.Or(bytes.Compare(a.MinKey, b.MinKey), bytes.Compare(a.MaxKey, b.MaxKey))
	}) {
		if sections == nil || bytes.Compare(f.MinKey, sectionEnd) > 0 {
			sections = append(sections, nil)
		}
		if bytes.Compare(f.MaxKey, sectionEnd) > 0 {
			sectionEnd = f.MaxKey
		}
		sections[len(sections)-1].add(f)
	}
	return sections
}

// add appends f to the run that ends first, or starts a new run if f overlaps that one.
func (s *Section) add(f *File) {
	end := func(r Run) []byte { return r[len(r)-1].MaxKey }
	var shortest *Run
	for i, r := range *s {
		if shortest == nil || bytes.Compare(end(r), end(*shortest)) < 0 {
			shortest = &(*s)[i]
		}
	}
	if shortest != nil && bytes.Compare(end(*shortest), f.MinKey) < 0 {
		*shortest = append(*shortest, f)
	} else {
		*s = append(*s, Run{f})
	}
}

// Step is one part of a task: sections that are read together, and what becomes of them.
type Step struct {
	Sections []Section
	// Upgrade is set when the sections are one file that needs no merging.
	Upgrade bool
	// Reads, Rewrites and Changelog say whether the rows are read, written to new
	// files, and compared for a changelog. What is not rewritten changes its level.
	Reads, Rewrites, Changelog bool
	// DropDeletes omits the keys whose result is a retract.
	DropDeletes bool
}

// Files lists what the step takes.
func (s Step) Files() (files Run) {
	for _, section := range s.Sections {
		files = append(files, slices.Concat(section...)...)
	}
	return files
}

// Task is the work of one compaction.
type Task struct {
	Pick
	DropDeletes bool
	Steps       []Step
}

// Rules turn a pick into a task.
type Rules struct {
	Options *tableopts.Options
	// ExpiredBefore is the time, in Unix seconds, before which rows have expired.
	ExpiredBefore int64
	// RewriteVectors rewrites every picked file that has a deletion vector.
	RewriteVectors bool
}

// RulesAt gives the rules of a task that starts now.
func RulesAt(o *tableopts.Options, now time.Time) Rules {
	if o.ExpireAfter == 0 {
		return Rules{Options: o, ExpiredBefore: math.MinInt64}
	}
	return Rules{Options: o, ExpiredBefore: now.Add(-o.ExpireAfter).Unix()}
}

// mustRewrite reports whether f cannot just change its level, because it has expired rows
// or the options force a rewrite. With orVector, a deletion vector counts too.
func (r Rules) mustRewrite(f *File, orVector bool) bool {
	return f.MinTime < r.ExpiredBefore || r.Options.ForceRewriteAllFiles || orVector && f.Deleted != nil
}

// Full picks everything, or if only the top level is left, its files that hold garbage.
func (r Rules) Full(l Levels) Pick {
	if !l.AllInTopLevel() {
		return l.take(len(l.Runs))
	}
	if slices.ContainsFunc(l.Files(), func(f *File) bool { return r.mustRewrite(f, true) }) {
		return Pick{Runs: 1, Output: l.Top, PerFile: true}
	}
	return Pick{}
}

// Plan lays out the steps of a pick, in key order.
func (r Rules) Plan(l Levels, pick Pick) Task {
	p := planner{Rules: r, top: l.Top}
	p.Task = Task{Pick: pick, DropDeletes: pick.Output == l.Top || r.Options.DeletionVectors}
	for _, section := range Partition(slices.Concat(l.Runs[:pick.Runs]...)) {
		first := section[0][0]
		switch {
		case pick.PerFile:
			if r.mustRewrite(first, true) {
				p.rewrite(section)
			}
		case len(section) > 1 || first.Size < r.Options.MinFileSize():
			p.batch = append(p.batch, section)
		default:
			p.flush()
			p.promote(first)
		}
	}
	p.flush()
	return p.Task
}

// planner builds a Task. Its batch collects neighbouring sections that are rewritten
// together.
type planner struct {
	Rules
	Task
	top   int
	batch []Section
}

// flush turns the batch into a step. A batch of one file needs no merging.
func (p *planner) flush() {
	if len(p.batch) == 1 && len(p.batch[0]) == 1 {
		p.promote(p.batch[0][0][0])
	} else if len(p.batch) > 0 {
		p.rewrite(p.batch...)
	}
	p.batch = nil
}

// promote moves a file that overlaps no other to the output level. It rewrites the file
// only if mustRewrite says so, or to drop its deletes in the top level.
func (p *planner) promote(f *File) {
	if p.mustRewrite(f, p.RewriteVectors) || p.Output == p.top && f.DeleteRows != 0 {
		p.rewrite(Section{{f}})
	} else if f.Level != p.Output {
		p.Steps = append(p.Steps, Upgrade(p.Options, f, p.Output, p.top, false))
	}
}

// rewrite adds a step that merges the sections into new files.
func (p *planner) rewrite(sections ...Section) {
	step := Step{Sections: sections, Reads: true, Rewrites: true, DropDeletes: p.DropDeletes}
	step.Changelog = p.Options.Producer == tableopts.FullCompaction && p.Output == p.top ||
		p.Options.Producer == tableopts.Lookup && slices.ContainsFunc(step.Files(), func(f *File) bool { return f.Level == 0 })
	p.Steps = append(p.Steps, step)
}

// Upgrade is the step that moves a file to the output level. Reformat says that the
// file's format is not that of the output level.
func Upgrade(o *tableopts.Options, f *File, output, top int, reformat bool) Step {
	step := Step{Sections: []Section{{{f}}}, Upgrade: true, DropDeletes: o.DeletionVectors}
	switch {
	case o.Producer == tableopts.FullCompaction:
		step.Reads = output == top
		step.Changelog = output == top
	case o.LookupMode() && f.Level == 0:
		step.Reads = true
		step.Changelog = o.Producer == tableopts.Lookup
		step.Rewrites = reformat || o.DeletionVectors && f.DeleteRows != 0 || output < top && !o.NewestWins()
	}
	return step
}
