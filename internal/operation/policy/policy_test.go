package policy

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

var (
	thursday   = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	everything = messages.CompactRequest{Scope: messages.Scope{Cluster: true}}
)

func set(t *testing.T, p messages.Policy) (messages.PolicyStatus, error) {
	t.Helper()
	p.Name = "p"
	p.Scope = everything.Scope
	p, err := Normalize(p, thursday)
	if err != nil {
		return messages.PolicyStatus{}, err
	}
	return Set(messages.PolicyStatus{}, p, thursday)
}

func TestSchedulesAsPeopleTypeThem(t *testing.T) {
	for given, want := range map[[2]string]string{
		{"0 2 * * 0", ""}:                  "2026-01-04T02:00",
		{" 0  2 * * 7 ", "utc"}:            "2026-01-04T02:00",
		{"0 2 * * 6-7", ""}:                "2026-01-03T02:00",
		{"0 2 * * 0-7", ""}:                "2026-01-02T02:00",
		{"30 2 * JAN Sun", "Asia/Kolkata"}: "2026-01-03T21:00",
		{"@Daily", "Europe/Berlin"}:        "2026-01-01T23:00",
		{"0 2 * *", ""}:                    "give minute, hour",
		{"TZ=UTC", ""}:                     "has a time zone in it",
		{"0 0 30 2 *", ""}:                 "never comes",
		{"@daily", "Mars/Olympus"}:         "unknown time zone",
		{"", ""}:                           "needs a cron schedule",
	} {
		s, err := set(t, messages.Policy{Cron: given[0], TimeZone: given[1]})
		got := s.Due.Format(time.RFC3339)
		if errors.Is(err, store.CodeInvalid) {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q gives %s, want %s", given, got, want)
		}
	}
}

func TestARunStartsWithinItsWindowOrIsMissed(t *testing.T) {
	s, err := set(t, messages.Policy{Cron: "0 2 * * *", Window: messages.Duration(4 * time.Hour)})
	testutil.Must(t, err)
	first := s.Due
	for _, step := range []struct {
		after, timeout time.Duration
		missed         int
		reason         string
	}{
		{-time.Second, 0, 0, ""},
		{0, 4 * time.Hour, 0, ""},
		{3 * time.Hour, time.Hour, 0, ""},
		{4 * time.Hour, 0, 1, "operation X was active"},
		{20*24*time.Hour + time.Hour, 3 * time.Hour, 20, "no planner was up"},
	} {
		var req *messages.CompactRequest
		s, req, err = Overdue(s, first.Add(step.after))
		if err != nil || (req == nil) != (step.timeout == 0) || s.Missed != step.missed {
			t.Fatalf("after %v: got %d missed runs, request %+v and error %v; want %d missed, and a request = %v",
				step.after, s.Missed, req, err, step.missed, step.timeout != 0)
		}
		if req != nil && time.Duration(req.Timeout) != step.timeout || step.missed > 0 && s.Runs[0].Missed != step.reason || len(s.Runs) > keptRuns {
			t.Fatalf("after %v: got runs %+v and request %+v; want at most %d runs, reason %q and timeout %v",
				step.after, s.Runs, req, keptRuns, step.reason, step.timeout)
		}
		if req != nil {
			s = Wait(s, &messages.Error{Code: store.CodeBusy, Operation: "X"})
		}
	}
	s, _ = Done(s, "Y", first.Add(20*24*time.Hour+time.Hour))
	if again, _ := Set(s, s.Policy, first.Add(30*24*time.Hour)); !again.Due.Equal(first.Add(21*24*time.Hour)) || again.Runs[0].Operation != "Y" {
		t.Errorf("setting the policy again gave %+v, want it still due on day 21, with Y as its last run", again)
	}
}

func TestAScheduleWaitsASecondOrMore(t *testing.T) {
	for cron, valid := range map[string]bool{
		"@every 1s":    true,
		"@every 999ms": false,
		"@every 0":     false,
		"@Every -5h":   false,
	} {
		p := messages.Policy{
			Name:           "p",
			Cron:           cron,
			CompactRequest: messages.CompactRequest{Scope: messages.Scope{Cluster: true}},
		}
		if _, err := Normalize(p, time.Now()); (err == nil) != valid {
			t.Errorf("%q gave error %v, want valid = %v", cron, err, valid)
		}
	}
}
