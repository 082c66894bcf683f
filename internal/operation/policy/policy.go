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
	keptRuns = 10
	// maxCounted bounds the count of the runs that one outage has missed.
	maxCounted = 100_000
	maxName    = 64
	maxCron    = 200
)

func invalid(format string, args ...any) error {
	return store.Errorf(store.CodeInvalid, format, args...)
}

// CheckName says what is wrong with a policy's name, if anything.
func CheckName(name string) error {
	if name == "" || len(name) > maxName || !text.IsPrintable(name) {
		return invalid("a policy needs a name of up to %d printable bytes", maxName)
	}
	return nil
}

// Normalize fills in the defaults, or says what is wrong.
func Normalize(p messages.Policy, now time.Time) (_ messages.Policy, err error) {
	if p.Timeout == 0 && p.Window > 0 {
		p.Timeout = min(p.Window, messages.Duration(messages.MaxTimeout))
	}
	p.CompactRequest, err = p.Normalize()
	p.Cron, p.TimeZone = strings.Join(strings.Fields(p.Cron), " "), strings.TrimSpace(p.TimeZone)
	switch err = cmp.Or(CheckName(p.Name), err); {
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

func checkSchedule(p *messages.Policy, now time.Time) error {
	if p.TimeZone == "" || strings.EqualFold(p.TimeZone, "UTC") {
		p.TimeZone = "UTC"
	}
	// The library would run it every second.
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

// The library knows Sunday only as 0, and crontabs often have 7.
var sunday, untilSunday = regexp.MustCompile(`(^|,)7(,|$)`), regexp.MustCompile(`([0-6])-7(,|$)`)

// scheduleOf gives the function from a time to the policy's next one.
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
	if err = fmt.Errorf("it is over %d bytes long, or has a time zone in it", maxCron); len(p.Cron) <= maxCron && !strings.Contains(p.Cron, "=") {
		schedule, err = cron.ParseStandard(strings.Join(fields, " "))
	}
	if err != nil {
		return nil, invalid("bad schedule %.60q: %w; give minute, hour, day, month and weekday, such as '0 2 * * 0'", p.Cron, err)
	}
	return func(after time.Time) time.Time { return schedule.Next(after.In(zone)).UTC() }, nil
}

// Set gives the status of a policy that has been normalized and replaces old, which may be
// the zero status. Setting the same schedule again loses no run.
func Set(old messages.PolicyStatus, p messages.Policy, now time.Time) (messages.PolicyStatus, error) {
	next, err := scheduleOf(p)
	if err != nil {
		return old, err
	}
	s := old
	if s.Policy, s.Waiting = p, ""; old.Cron != p.Cron || old.TimeZone != p.TimeZone || old.Every != p.Every {
		if s.Due = now; p.Cron != "" {
			s.Due = next(now)
		}
	}
	s.Runs = append([]messages.PolicyRun{}, old.Runs...)
	return s, nil
}

// Overdue records the runs whose time to start has passed. It gives the request of the
// one that should start now, if any.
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
		if s.Due = following; counted == maxCounted {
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

func remember(s messages.PolicyStatus, run messages.PolicyRun) messages.PolicyStatus {
	s.Runs = append([]messages.PolicyRun{run}, s.Runs[:min(len(s.Runs), keptRuns-1)]...)
	return s
}

// Done is the status after the due run has started as an operation or, without one, has
// found too little garbage.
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
	s.Due, s.Waiting = next(now), ""
	return s, nil
}

// Wait is the status after an attempt that failed.
func Wait(s messages.PolicyStatus, cause error) messages.PolicyStatus {
	if refusal := messages.ErrorOf(cause); refusal.Operation != "" {
		s.Waiting = "operation " + string(refusal.Operation) + " was active"
	} else {
		s.Waiting = record.Reason(refusal.Message)
	}
	return s
}
