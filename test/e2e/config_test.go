//go:build unix

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/messages"
)

func TestOneFileServesEveryRoleUnderVariablesAndFlags(t *testing.T) {
	t.Parallel()
	s := newHookedService(t)
	dir := filepath.Join(s.dir, "etc [1]")
	testutil.Must(t, os.Mkdir(dir, 0o700))
	bloatedStore(t, demo.Bolt, dir, "plain-1")
	bloatedStore(t, demo.Bolt, dir, "steered")
	url := natstest.Single(t).URL()
	file := s.write(t, "etc [1]/tamp.yaml", "\ufeff"+strings.ReplaceAll(`Server: `+url+`
id: from-file
data: state
log_format: JSON
table-memory: 32 MiB
retention: 2 weeks
store:
  - shop.orders=plain-*
  - table: shop.users
    path: steered
    stop: echo stop >>../steps # hunter22
    start: 'echo start >>../steps; echo hunter22; test -e ../repaired'
`, "\n", "\r\n"))

	served := env{"NATS_URL=", "TAMP_CONFIG=" + file}
	served.start(t, "serve", "planner")
	served.start(t, "serve", "tracker")
	append(served, "TAMP_ID=from-variable").start(t, "serve", "executor", "--id=from-flag").awaitOutput(`"msg":"ready","executor":"from-flag"`)
	append(served, "TAMP_ID=from-variable", "TAMP_STORE=a.b=/none").start(t, "serve", "executor").awaitOutput(`"msg":"ready","executor":"from-variable"`)
	append(served, "NATS_URL=nats://not a url").run(t, 1, "serve", "tracker").awaitOutput("not a NATS URL")
	_, err := os.Stat(filepath.Join(dir, "state", "tables"))
	testutil.Must(t, err)

	caller := env{"TAMP_SERVER=" + url, "TAMP_JSON=yes", "TAMP_KEEP_GOING=1", "TAMP_DATABASE=other"}
	eventually(t, "a planner answers", func() bool {
		p := caller.start(t, "list")
		<-p.ended
		return p.cmd.ProcessState.Success()
	})
	p := caller.run(t, 1, "compact", "--cluster")
	p.awaitOutput("THE SERVICE MAY BE DOWN")
	equal(t, "counts", decode[record](p).Buckets, messages.Counts{Total: 2, Succeeded: 1, Failed: 1})
	equal(t, "the record shows a command or its output", strings.Contains(p.stdout.String(), "hunter22"), false)
	s.write(t, "repaired", "")
	caller.run(t, 0, "compact", "--cluster")
	equal(t, "steps", s.read("steps"), "stop start start stop start")
	caller.run(t, 0, "compact", filepath.Join(dir, "plain-1"))
}

func TestBadSettingsAreRefusedWithTheirPlace(t *testing.T) {
	t.Parallel()
	s := newHookedService(t)
	for content, want := range map[string]string{
		"\ndrain-timout: 1m\n":                             `tamp.yaml:2: unknown key "drain-timout"; the nearest valid key is "drain-timeout"`,
		"store:\n- stop: a\n  start: b 'hunter22\n":        `tamp.yaml:3: start: the shell cannot read`,
		"store:\n- leads: a |\n":                           `tamp.yaml:2: leads: the shell cannot read`,
		"store:\n- start: a\u00a0b\n":                      `tamp.yaml:2: start: it has a no-break space`,
		"\nlease: 30\n":                                    `tamp.yaml:2: lease: write a time with its unit`,
		"\nreplicas: 99\n":                                 `tamp.yaml:2: replicas: `,
		"store:\n- table: a.b\n  redy: x\n":                `tamp.yaml:3: unknown key "redy"; the nearest valid key is "ready"`,
		"store:\n- {table: a.b, path: x, stop: 'false'}\n": `tamp.yaml:2: this store needs both stop and start`,
	} {
		s.run(t, 2, "serve", "executor", "--config", s.write(t, "tamp.yaml", content)).awaitOutput(want)
	}
	s.run(t, 1, "serve", "tracker", "--config", filepath.Join(s.dir, "none.yaml")).awaitOutput("none.yaml: no such file")
	env{"TAMP_LEASE=soon"}.run(t, 2, "serve", "planner").awaitOutput("TAMP_LEASE: write a time")
}
