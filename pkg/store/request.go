package store

import "strings"

// Mode is the purpose of a compaction.
type Mode string

// The modes. The zero Mode means Reclaim.
const (
	// Reclaim rewrites what holds garbage, and nothing else.
	Reclaim Mode = "reclaim"
	// Optimize arranges everything for the fastest reads.
	Optimize Mode = "optimize"
	// Migrate rewrites what differs from the target layout, and nothing else.
	Migrate Mode = "migrate"
)

// ParseMode reads a mode in any letter case. The empty text is Reclaim.
func ParseMode(text string) (Mode, error) {
	switch mode := Mode(strings.ToLower(strings.TrimSpace(text))); mode {
	case "":
		return Reclaim, nil
	case Reclaim, Optimize, Migrate:
		return mode, nil
	}
	return "", Errorf(CodeInvalid, "unknown mode %q; use reclaim, optimize or migrate", text)
}

// WorthRewriting is the share of garbage from which Reclaim rewrites a span
// or a file.
const WorthRewriting = 0.05

// Request describes one compaction. The zero Request reclaims at full speed.
type Request struct {
	Mode Mode
	// Layout is the target of Migrate. What it leaves unset comes from the
	// store's own options. The other modes keep the store's layout.
	Layout Layout
	// Verify compares a digest of all content before and after.
	Verify bool
	// MinGarbage leaves the store alone when less than this share of it, from
	// 0 to 1, is garbage. Migrate ignores it.
	MinGarbage float64
	// Rate limits the bytes written per second. Zero means no limit.
	Rate int64
	// OnProgress, if set, receives the job's progress. Calls never overlap, and none is
	// made after the job has returned. It must not block.
	OnProgress func(Progress)
}

// Normalize fills in the defaults, or says what is wrong with the request.
func (r Request) Normalize() (Request, error) {
	var err error
	if r.Mode, err = ParseMode(string(r.Mode)); err != nil {
		return r, err
	}
	if !(r.MinGarbage >= 0 && r.MinGarbage <= 1) { // written so that NaN fails
		return r, Errorf(CodeInvalid, "minimum garbage %v is not a share from 0 to 1", r.MinGarbage)
	}
	if r.Rate < 0 {
		return r, Errorf(CodeInvalid, "rate %d is negative; use 0 for no limit", r.Rate)
	}
	if r.OnProgress == nil {
		r.OnProgress = func(Progress) {}
	}
	return r, r.Layout.Validate()
}
