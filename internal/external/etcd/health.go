package etcd

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// settleTime is the least time between the two checks that must pass before a member is
	// defragmented. The clients of the previous member get their answers meanwhile.
	settleTime = 200 * time.Millisecond
	// troubledSettleTime takes its place after a check has failed. It is well above
	// settleTime, so that a run which has met another run's defragmentation also sees that
	// run's next one, and keeps waiting.
	troubledSettleTime = time.Second
)

// connect opens the job's session. It waits for an endpoint that is silent, because someone
// else may be defragmenting that member.
func (j *job) connect(ctx context.Context) error {
	deadline := time.Now().Add(j.config.HealthTimeout)
	for {
		var err error
		j.session, err = connect(ctx, j.config)
		if !errors.Is(err, errNoAnswer) || time.Now().After(deadline) {
			return err
		}
		j.report(err.Error())
	}
}

// awaitHealth returns a view in which every voting member is healthy, as it also was a moment
// earlier. The moment's length is random, so that two runs do not act at the same instant.
func (j *job) awaitHealth(ctx context.Context) (view, error) {
	deadline := time.Now().Add(j.config.HealthTimeout)
	pause := settleTime
	passedBefore := false
	for {
		v, err := j.session.observe(ctx)
		if err == nil {
			err = checkHealth(v)
		}
		switch {
		case ctx.Err() != nil:
			return view{}, ctx.Err()
		case err == nil && passedBefore:
			return v, nil
		case err == nil:
			j.report("")
		case !errors.Is(err, store.CodeUnavailable), j.members == nil && neverReached(v):
			return view{}, err
		case time.Now().After(deadline):
			return view{}, fmt.Errorf("the cluster was not healthy within %s: %w; run again once it is, or raise {health-timeout}", j.config.HealthTimeout, err)
		default:
			j.report(err.Error())
			pause = troubledSettleTime
		}
		passedBefore = err == nil
		if err := wait.Sleep(ctx, pause+rand.N(pause/2)); err != nil {
			return view{}, err
		}
	}
}

// neverReached reports whether a voting member has no URL that takes a connection. At the
// start of a job, that is more likely a wrong URL or a stopped member than a passing fault.
func neverReached(v view) bool {
	err := checkReachable(v)
	return err != nil && !errors.Is(err, errNoAnswer)
}
