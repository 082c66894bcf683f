//go:build unix

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/tamp/tamp/internal/app/cli"
	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/disk/disktest"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"tamp": func() { os.Exit(cli.Main(os.Args[1:])) }})
}

// isolatedEnv keeps a test from the developer's cluster, collector and state directory,
// and a race build from sleeping at each exit.
func isolatedEnv(state string) []string {
	var blank []string
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "TAMP_") {
			blank = append(blank, name+"=")
		}
	}
	return append(blank, "NATS_CONTEXT=", "NATS_USER=", "NATS_PASSWORD=", "NATS_TOKEN=", "NATS_CREDS=", "NATS_NKEY=", "NATS_CA=", "NATS_CERT=", "NATS_KEY=",
		"XDG_CONFIG_HOME="+state, "NATS_URL=nats://not a url", "OTEL_SDK_DISABLED=true", "XDG_STATE_HOME="+state, "GORACE=atexit_sleep_ms=0")
}

func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, isolatedEnv(t.TempDir())...)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// exits STATUS ARG... runs tamp, and requires that exit status.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				if got := strconv.Itoa(statusOf(ts.Exec("tamp", args[1:]...))); got != args[0] {
					ts.Fatalf("exit status %s, want %s", got, args[0])
				}
			},
			// bloat KIND PATH makes a store that is three quarters garbage.
			"bloat": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Check(demo.Bloat(context.Background(), demo.Kind(args[0]), ts.MkAbs(args[1]), 1000))
			},
			// content KIND PATH... prints what the store's own library reads.
			"content": func(ts *testscript.TestScript, _ bool, args []string) {
				for ; len(args) > 0; args = args[2:] {
					content, err := demo.Read(demo.Kind(args[0]), ts.MkAbs(args[1]))
					ts.Check(err)
					fmt.Fprintln(ts.Stdout(), content)
				}
			},
			// fingerprint PATH prints a hash of every file under it.
			"fingerprint": func(ts *testscript.TestScript, _ bool, args []string) {
				fmt.Fprint(ts.Stdout(), disktest.Fingerprint(t, ts.MkAbs(args[0])))
			},
			"mkfifo": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Check(syscall.Mkfifo(ts.MkAbs(args[0]), 0o600))
			},
			"halve": func(ts *testscript.TestScript, _ bool, args []string) { ts.Check(halve(ts.MkAbs(args[0]))) },
		},
	})
}

// statusOf returns the exit status of a command that ended with err, or -1 if it has none.
func statusOf(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	if err != nil {
		return -1
	}
	return 0
}

// halve cuts a bbolt file in the middle of its content.
func halve(path string) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	// The zeros at the end of a bbolt file are only room to grow.
	return os.Truncate(path, int64(len(strings.TrimRight(string(content), "\x00"))/2))
}
