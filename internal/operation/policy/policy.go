// Package policy decides when a policy runs. It does no I/O, and reads no clock.
package policy

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// keptRuns is how many of its last runs a policy's status lists.
	keptRuns = 10
	// maxCounted bounds the count of the runs that one outage has missed.
	maxCounted = 100_000
	maxName    = 64
	maxCron    = 200
)

func invalid(format string, args ...any) error {
	return store.Errorf(store.CodeInvalid, format, args...)
}

// CheckName returns an error if name is not a valid name for a policy.
func CheckName(name string) error {
	if name == "" || len(name) > maxName || !text.IsPrintable(name) {
		return invalid("a policy needs a name of up to %d printable bytes", maxName)
	}
	return nil
}

// Normalize fills in a policy's defaults, or returns an error if the policy is invalid.
func Normalize(p messages.Policy, now time.Time) (_ messages.Policy, err error) {
	if p.Timeout == 0 && p.Window > 0 {
		p.Timeout = min(p.Window, messages.Duration(messages.MaxTimeout))
	}
	p.CompactRequest, err = p.Normalize()
	p.Cron = strings.Join(strings.Fields(p.Cron), " ")
	p.TimeZone = strings.TrimSpace(p.TimeZone)
	err = cmp.Or(CheckName(p.Name), err)
	switch {
	case err != nil:
		return p, err
	case p.DryRun || p.Retry != "":
		return p, invalid("a policy cannot be a dry run or a retry")
	case p.Window < 0 || p.Every < 0 || p.Window > 0 && p.Window < messages.Duration(time.Second) || p.Every > 0 && p.Every < messages.Duration(time.Second):
		return p, invalid("a policy's times must be a second or more")
	case p.Cron != "" && p.Every != 0:
		return p, invalid("`every` is for a policy without a cron schedule; leave out one of them")
	case p.Cron != "":
		return p, checkSchedule(&p, now)
	case p.MinGarbage == 0:
		return p, invalid("a policy needs a cron schedule, such as '0 2 * * 0', or a minimum of garbage to wait for")
	case p.Window != 0 || p.TimeZone != "":
		return p, invalid("a window and a time zone need a cron schedule")
	case p.Mode == store.Migrate:
		return p, invalid("a migration does not depend on garbage; give it a cron schedule")
	}
	p.Every = cmp.Or(p.Every, messages.Duration(time.Hour))
	return p, nil
}

// checkSchedule validates a policy's cron schedule, and sets its default time zone.
func checkSchedule(p *messages.Policy, now time.Time) error {
	if p.TimeZone == "" || strings.EqualFold(p.TimeZone, "UTC") {
		p.TimeZone = "UTC"
	}
	// The cron library would round a shorter period up to one second.
	if every, ok := strings.CutPrefix(strings.ToLower(p.Cron), "@every "); ok {
		if period, err := time.ParseDuration(every); err == nil && period < time.Second {
			return invalid("a policy's times must be a second or more")
		}
	}
	next, err := scheduleOf(*p)
	if err == nil && next(now).IsZero() {
		err = invalid("schedule %q names a day that never comes", p.Cron)
	}
	return err
}

// These patterns find a 7 in the weekday field. Crontabs often use 7 for Sunday, and the cron
// library accepts only 0.
var (
	sunday      = regexp.MustCompile(`(^|,)7(,|$)`)
	untilSunday = regexp.MustCompile(`([0-6])-7(,|$)`)
)

// scheduleOf returns a function that gives the policy's first due time after a given time.
func scheduleOf(p messages.Policy) (func(time.Time) time.Time, error) {
	if p.Cron == "" {
		return func(after time.Time) time.Time { return after.Add(time.Duration(p.Every)) }, nil
	}
	zone, err := time.LoadLocation(p.TimeZone)
	if err != nil || p.TimeZone == "Local" { // which could differ between planners
		return nil, invalid("unknown time zone %.60q; give a name such as UTC or Europe/Berlin, in that letter case", p.TimeZone)
	}
	fields := strings.Fields(strings.ToLower(p.Cron))
	if len(fields) == 5 {
		fields[4] = sunday.ReplaceAllString(untilSunday.ReplaceAllString(fields[4], "$1-6,0$2"), "${1}0$2")
	}
	var schedule cron.Schedule
	if len(p.Cron) > maxCron || strings.Contains(p.Cron, "=") {
		err = fmt.Errorf("it is over %d bytes long, or has a time zone in it", maxCron)
	} else {
		schedule, err = cron.ParseStandard(strings.Join(fields, " "))
	}
	if err != nil {
		return nil, invalid("bad schedule %.60q: %w; give minute, hour, day, month and weekday, such as '0 2 * * 0'", p.Cron, err)
	}
	return func(after time.Time) time.Time { return schedule.Next(after.In(zone)).UTC() }, nil
}

// Set returns the status of the normalized policy p when it replaces old, which may be the zero
// status. If the schedule is unchanged, the due time is kept, so no run is lost.
func Set(old messages.PolicyStatus, p messages.Policy, now time.Time) (messages.PolicyStatus, error) {
	next, err := scheduleOf(p)
	if err != nil {
		return old, err
	}
	s := old
	s.Policy = p
	s.Waiting = ""
	if old.Cron != p.Cron || old.TimeZone != p.TimeZone || old.Every != p.Every {
		s.Due = now
		if p.Cron != "" {
			s.Due = next(now)
		}
	}
	s.Runs = append([]messages.PolicyRun{}, old.Runs...)
	return s, nil
}

// Overdue records as missed the runs that can no longer start. It returns the request of the run
// that should start now, or nil.
func Overdue(s messages.PolicyStatus, now time.Time) (_ messages.PolicyStatus, _ *messages.CompactRequest, err error) {
	next, err := scheduleOf(s.Policy)
	if err != nil {
		return s, nil, err
	}
	req := s.CompactRequest
	for counted := 0; s.Cron != "" && !now.Before(s.Due) && !s.Due.IsZero(); counted++ {
		following := next(s.Due)
		left := s.Due.Add(time.Duration(s.Window)).Sub(now)
		if now.Before(following) && (s.Window == 0 || left > 0) {
			if s.Window > 0 {
				req.Timeout = min(req.Timeout, messages.Duration(max(left.Round(time.Second), time.Second)))
			}
			break
		}
		s = Miss(s, s.Due)
		s.Due = following
		if counted == maxCounted {
			s.Due = next(now)
		}
	}
	if now.Before(s.Due) || s.Due.IsZero() {
		if s.Cron != "" {
			s.Waiting = ""
		}
		return s, nil, nil
	}
	return s, &req, nil
}

// Miss counts a run as missed, for the reason that the policy was waiting.
func Miss(s messages.PolicyStatus, due time.Time) messages.PolicyStatus {
	s.Missed++
	return remember(s, messages.PolicyRun{Due: due, Missed: cmp.Or(s.Waiting, "no planner was up")})
}

// remember puts run first in the status's list of runs, and drops the oldest beyond keptRuns.
func remember(s messages.PolicyStatus, run messages.PolicyRun) messages.PolicyStatus {
	s.Runs = append([]messages.PolicyRun{run}, s.Runs[:min(len(s.Runs), keptRuns-1)]...)
	return s
}

// Done returns the status after the due run has started as operation id. An empty id means that the
// run found too little garbage to start one.
func Done(s messages.PolicyStatus, id messages.OperationID, now time.Time) (messages.PolicyStatus, error) {
	next, err := scheduleOf(s.Policy)
	if err != nil {
		return s, err
	}
	if id != "" {
		s = remember(s, messages.PolicyRun{Due: s.Due, Operation: id, State: messages.Running})
	}
	if s.Cron != "" {
		now = s.Due
	}
	s.Due = next(now)
	s.Waiting = ""
	return s, nil
}

// Wait returns the status after a failed attempt to start a run, with cause as the reason.
func Wait(s messages.PolicyStatus, cause error) messages.PolicyStatus {
	if refusal := messages.ErrorOf(cause); refusal.Operation != "" {
		s.Waiting = "operation " + string(refusal.Operation) + " was active"
	} else {
		s.Waiting = record.Reason(refusal.Message)
	}
	return s
}
