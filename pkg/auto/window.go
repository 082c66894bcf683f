package auto

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/store"
)

const (
	day = 24 * time.Hour
	// searchLimit is how far ahead nextChange looks. A weekly window can stay closed for
	// two weeks, when a clock change skips one of its openings.
	searchLimit = 22 * day
	// clockPoll is how often running work reads the clock to see whether the window has
	// closed. A timer alone would not notice that the system's clock has been set.
	clockPoll = time.Minute
)

// errWindowClosed is the cause with which work is cancelled at the end of the window.
var errWindowClosed = store.Errorf(store.CodeCancelled, "the window closed; widen it if compactions need more time")

// TimeOfDay is a reading of a 24-hour clock.
type TimeOfDay struct {
	Hour, Minute int
}

// String returns the time in the form "02:30".
func (t TimeOfDay) String() string { return fmt.Sprintf("%02d:%02d", t.Hour, t.Minute) }

func (t TimeOfDay) sinceMidnight() time.Duration {
	return time.Duration(t.Hour)*time.Hour + time.Duration(t.Minute)*time.Minute
}

func (t TimeOfDay) valid() bool {
	return t.Hour >= 0 && t.Hour < 24 && t.Minute >= 0 && t.Minute < 60
}

// Window is the part of each day in which the automatic triggers may compact.
//
// It is open exactly while a clock in Location shows a time from Start up to End. A time
// that a clock change skips is therefore left out, and one that it repeats counts twice.
type Window struct {
	// Start is the first time in the window, and End the first time after it. An End
	// before Start is on the next day. End may be 24:00.
	Start, End TimeOfDay
	// Location is the time zone of Start, End and Days. nil means UTC.
	Location *time.Location
	// Days are the days on which the window starts. An empty list means every day.
	Days []time.Weekday
}

// String returns the window in the form that ParseWindow reads.
func (w Window) String() string {
	text := fmt.Sprintf("%v-%v %v", w.Start, w.End, w.location())
	if len(w.Days) == 0 {
		return text
	}
	names := make([]string, len(w.Days))
	for i, weekday := range w.Days {
		names[i] = weekday.String()[:3]
	}
	return strings.Join(names, ",") + " " + text
}

func (w *Window) location() *time.Location { return cmp.Or(w.Location, time.UTC) }

// clone returns a copy that shares no list with w, or nil if w is nil.
func (w *Window) clone() *Window {
	if w == nil {
		return nil
	}
	copied := *w
	copied.Days = slices.Clone(w.Days)
	return &copied
}

func (w *Window) validate() error {
	switch {
	case w == nil:
		return nil
	case !w.Start.valid():
		return store.Errorf(store.CodeInvalid, "the window starts at %v, which is no time of day; use 00:00 to 23:59", w.Start)
	case !w.End.valid() && w.End != TimeOfDay{Hour: 24}:
		return store.Errorf(store.CodeInvalid, "the window ends at %v, which is no time of day; use 00:00 to 24:00", w.End)
	case w.Start == w.End:
		return store.Errorf(store.CodeInvalid, "the window starts and ends at %v, so it never opens; use 00:00-24:00 for a whole day", w.Start)
	}
	for _, weekday := range w.Days {
		if weekday < time.Sunday || weekday > time.Saturday {
			return store.Errorf(store.CodeInvalid, "the window's day %d is no weekday; use time.Sunday to time.Saturday", weekday)
		}
	}
	return nil
}

// isOpen reports whether t is in the window. A nil window is always open.
func (w *Window) isOpen(t time.Time) bool {
	if w == nil {
		return true
	}
	t = t.In(w.location())
	clock := clockReading(t)
	started := clock >= w.Start.sinceMidnight()
	ended := clock >= w.End.sinceMidnight()
	switch {
	case w.Start.sinceMidnight() < w.End.sinceMidnight():
		return started && !ended && w.startsOn(t.Weekday())
	case started:
		return w.startsOn(t.Weekday())
	}
	yesterday := (t.Weekday() + 6) % 7
	return !ended && w.startsOn(yesterday)
}

func (w *Window) startsOn(weekday time.Weekday) bool {
	return len(w.Days) == 0 || slices.Contains(w.Days, weekday)
}

// nextChange returns the first instant after t at which the window opens or closes. It
// returns the zero time for a window that is always open.
//
// It steps through the instants at which the clock shows Start or End, or is changed.
// time.Date cannot find them, because its answer for a skipped or repeated time is unspecified.
func (w *Window) nextChange(t time.Time) time.Time {
	if w == nil {
		return time.Time{}
	}
	t = t.In(w.location())
	wasOpen := w.isOpen(t)
	limit := t.Add(searchLimit)
	for t.Before(limit) {
		next := t.Add(min(untilClockShows(t, w.Start), untilClockShows(t, w.End)))
		_, zoneEnd := t.ZoneBounds()
		if zoneEnd.After(t) && zoneEnd.Before(next) {
			next = zoneEnd
		}
		t = next
		if w.isOpen(t) != wasOpen {
			return t
		}
	}
	return time.Time{}
}

// nextOpening returns the first instant after t at which the window opens. It returns the
// zero time for a window that is always open.
func (w *Window) nextOpening(t time.Time) time.Time {
	next := w.nextChange(t)
	if next.IsZero() || !w.isOpen(t) {
		return next
	}
	return w.nextChange(next)
}

// untilOpen returns the time from t until the window is open, which is 0 if it is open at t.
func (w *Window) untilOpen(t time.Time) time.Duration {
	if w.isOpen(t) {
		return 0
	}
	return w.nextChange(t).Sub(t)
}

// untilClosed returns the time from t until the window is closed. That is 0 if it is closed
// at t, and Never if it is always open.
func (w *Window) untilClosed(t time.Time) time.Duration {
	if !w.isOpen(t) {
		return 0
	}
	closing := w.nextChange(t)
	if closing.IsZero() {
		return Never
	}
	return closing.Sub(t)
}

// whileOpen returns a context that is cancelled with errWindowClosed when the window
// closes. The caller must call release when its work has ended.
func (w *Window) whileOpen(ctx context.Context) (windowCtx context.Context, release func()) {
	if w == nil {
		return ctx, func() {}
	}
	windowCtx, cancel := context.WithCancelCause(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for wait.Sleep(windowCtx, min(w.untilClosed(time.Now()), clockPoll)) == nil {
			if !w.isOpen(time.Now()) {
				cancel(errWindowClosed)
			}
		}
	}()
	return windowCtx, func() {
		cancel(nil)
		<-done
	}
}

// clockReading returns what the clock shows at t, as a duration from 00:00.
func clockReading(t time.Time) time.Duration {
	hour, minute, second := t.Clock()
	return TimeOfDay{hour, minute}.sinceMidnight() + time.Duration(second)*time.Second + time.Duration(t.Nanosecond())
}

// untilClockShows returns the positive time from t until the clock next shows target,
// provided that the clock is not changed meanwhile.
func untilClockShows(t time.Time, target TimeOfDay) time.Duration {
	left := target.sinceMidnight() - clockReading(t)
	if left <= 0 {
		left += day
	}
	return left
}
