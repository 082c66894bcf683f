package external

import (
	"context"

	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/lsm/lsmv1"
	"github.com/tamp/tamp/pkg/store"
)

type verb string

const (
	verbCompact   verb = "compact"
	verbEstimate  verb = "estimate"
	verbCheck     verb = "check"
	verbPreflight verb = "preflight"
	verbInspect   verb = "inspect"
	verbTop       verb = "top"
	verbStage     verb = "stage"
	verbApply     verb = "apply"
	// verbIdle does nothing. Its answer shows that a child process has started.
	verbIdle verb = "idle"
)

// task is one call of an engine, in a form that can go to another process.
type task struct {
	Verb            verb
	Mode            store.Mode
	Layout          store.Layout
	Verify          bool
	MinGarbage      float64
	Rate            int64
	Exact           bool
	Parts           int
	InPlace         bool
	Output          string
	Budget          store.Budget
	StagedElsewhere int64
	DryRun          bool

	keepChild bool
}

// outcome has the field of its task's verb set.
type outcome struct {
	Result   store.Result
	Estimate store.Estimate
	Info     store.Info
	Top      []store.Part
	Staging  store.Staging
}

func taskOf(v verb, req store.Request) task {
	return task{Verb: v, Mode: req.Mode, Layout: req.Layout, Verify: req.Verify, MinGarbage: req.MinGarbage, Rate: req.Rate}
}

func (t task) run(ctx context.Context, path string, e engine, onProgress func(store.Progress)) (out outcome, err error) {
	req := store.Request{
		Mode: t.Mode, Layout: t.Layout, Verify: t.Verify, MinGarbage: t.MinGarbage, Rate: t.Rate, OnProgress: onProgress,
	}
	e = t.withDestination(e)
	m := measurer{path: path, engine: e, monitor: t.monitorOf(path, e)}
	switch t.Verb {
	case verbCompact:
		out.Result, err = e.Compact(ctx, req)
		if err == nil && out.Result.Skipped != "" {
			out.Result.Notes = append(out.Result.Notes, m.notes(ctx, out.Result.After)...)
		}
	case verbEstimate:
		out.Estimate, err = m.estimate(ctx, req)
	case verbCheck:
		err = e.Check(ctx)
	case verbPreflight:
		err = e.Preflight(ctx, req)
	case verbInspect:
		out.Info, err = m.inspect(ctx, t.Exact)
	case verbTop:
		out.Top, err = m.monitor.Top(ctx, t.Parts)
	case verbStage, verbApply:
		out.Staging, err = t.runStaging(ctx, path, e, onProgress)
	case verbIdle:
	default:
		err = store.Errorf(store.CodeInvalid, "unknown task %q", t.Verb)
	}
	return out, err
}

// withDestination tells the engine where the task wants its result.
func (t task) withDestination(e engine) engine {
	switch e := e.(type) {
	case *bolt.ClosedStore:
		if t.Output != "" {
			return e.WithOutput(t.Output)
		}
		if t.InPlace {
			return e.InPlace()
		}
	case *lsm.ClosedStore:
		if t.Output != "" {
			return e.WithOutput(t.Output)
		}
	case *lsmv1.ClosedStore:
		if t.Output != "" {
			return e.WithOutput(t.Output)
		}
	}
	return e
}

// monitorOf returns the monitor of the store at path, whose engine is e.
func (t task) monitorOf(path string, e engine) monitor {
	if file, ok := e.(*bolt.ClosedStore); ok {
		return file.Monitor()
	}
	return lsm.Closed(path).WithOutput(t.Output).Monitor()
}
