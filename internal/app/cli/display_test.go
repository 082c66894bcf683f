package cli

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

func TestMeterGivesRateAndTimeLeftWithinAPhase(t *testing.T) {
	start := time.Now()
	var m meter
	for second, step := range []struct {
		progress store.Progress
		want     string
	}{
		{store.Progress{}, "start"},
		{store.Progress{Phase: store.PhaseCompact, Done: 10e6, Total: 95e6}, "compact 10 MB/95 MB  10 MB/s  9s left"},
		{store.Progress{Phase: store.PhaseCompact, Done: 30e6, Total: 95e6}, "compact 30 MB/95 MB  15 MB/s  5s left"},
		{store.Progress{Phase: store.PhaseCompact, Done: 30e6, Total: 95e6, Waiting: "disk"}, "compact waiting: disk"},
		{store.Progress{Phase: store.PhaseVerify, Done: 40e6}, "verify 40 MB  40 MB/s"},
		{store.Progress{Waiting: "starting the service"}, "waiting: starting the service"},
	} {
		if m = m.observe(step.progress, start.Add(time.Duration(second)*time.Second)); m.describe() != step.want {
			t.Errorf("second %d: %q, want %q", second, m.describe(), step.want)
		}
	}
}

func TestTablesAlignAndDefuseNames(t *testing.T) {
	var out strings.Builder
	s := &screen{file: os.Stdout, to: &out}
	s.table([][]cell{{word("STORE"), figure("SIZE")}, {word("日本"), figure("1 B")}, {word("\x1b[2J\n"), figure("2 B")}})
	if want := "STORE      SIZE\n日本        1 B\n\\x1b[2J\\n   2 B\n"; out.String() != want {
		t.Errorf("got\n%swant\n%s", &out, want)
	}
}

func TestURLsLoseTheirSecrets(t *testing.T) {
	for url, want := range map[string]string{
		"nats://host:4222":                "nats://host:4222",
		"token@host":                      "host",
		"nats://u:p@a:1, tls://u:p@b:2":   "nats://a:1, tls://b:2",
		"nats://user:p@ss,w/rd@host:4222": "nats://host:4222",
	} {
		if got := withoutSecrets(url); got != want {
			t.Errorf("%q is shown as %q, want %q", url, got, want)
		}
	}
}
