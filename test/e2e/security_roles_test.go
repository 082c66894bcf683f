//go:build unix

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/internal/operation/execmsg"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// secret is in every password and token of these tests.
const secret = "hunter2-s3cret"

// natsWithTeams gives each team an account, with a user TEAM-ROLE for each shipped role.
func natsWithTeams(t *testing.T, teams ...string) *natstest.NATS {
	t.Helper()
	shipped, err := os.ReadFile("../../deploy/nats/permissions.conf")
	testutil.Must(t, err)
	dir := t.TempDir()
	config := "include permissions.conf\naccounts {\n"
	for _, team := range teams {
		config += team + " { jetstream: enabled, users: [\n"
		for _, role := range []string{"viewer", "operator", "application", "executor", "control"} {
			config += fmt.Sprintf("{user: %s-%s, password: %q, permissions: $TAMP_%s}\n", team, role, secret, strings.ToUpper(role))
		}
		config += "]}\n"
	}
	writeFile(t, dir, "permissions.conf", string(shipped))
	path := writeFile(t, dir, "server.conf", config+"}\n")
	return natstest.Single(t, func(opts *server.Options) { testutil.Must(t, opts.ProcessConfigFile(path)) })
}

func writeFile(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	testutil.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	testutil.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// loginAs logs in through a context, which also has the role's inbox prefix.
func loginAs(t *testing.T, n *natstest.NATS, team, role string) env {
	t.Helper()
	return env{"NATS_URL=", "NATS_CONTEXT=" + writeFile(t, t.TempDir(), "context.json",
		fmt.Sprintf(`{"url":%q,"user":"%s-%s","password":%q,"inbox_prefix":"_INBOX.%s"}`, n.URL(), team, role, secret, role))}
}

// serveTeam runs every service under its role, with one store. None may meet a refusal.
func serveTeam(t *testing.T, n *natstest.NATS, team string) (executor *process) {
	t.Helper()
	path := bloatedStore(t, demo.Bolt, t.TempDir(), "a")
	executor = loginAs(t, n, team, "executor").start(t, "serve", "executor", "--id=e1", "--store=shop.orders="+path)
	control := loginAs(t, n, team, "control")
	services := []*process{executor, control.start(t, "serve", "planner"), control.start(t, "serve", "tracker")}
	t.Cleanup(func() {
		for _, p := range services {
			if log := p.stderr.String(); strings.Contains(log, "Violation") || strings.Contains(log, secret) {
				t.Errorf("%v logged a refusal or a secret:\n%s", p.cmd.Args, log)
			}
		}
	})
	executor.awaitOutput("ready")
	eventually(t, "a planner answers", func() bool {
		p := loginAs(t, n, team, "viewer").start(t, "status")
		<-p.ended
		return p.cmd.ProcessState.Success()
	})
	return executor
}

// requireDenied requires the error of a missing permission, where a timeout would be of another kind.
func (e env) requireDenied(t *testing.T, cause string, args ...string) {
	t.Helper()
	p := e.run(t, 1, append(args, "--json")...)
	if got := decode[struct{ Error messages.Error }](p).Error; got.Code != store.CodePermission || !strings.Contains(got.Message, cause) {
		t.Errorf("%v: %+v, want a missing permission and %q", args, got, cause)
	}
	requireNoSecret(t, p)
}

func requireNoSecret(t *testing.T, p *process) {
	t.Helper()
	if said := p.stdout.String() + p.stderr.String(); strings.Contains(said, "hunter2") || strings.Contains(said, "s3cret") {
		t.Errorf("%v gave a secret away:\n%s", p.cmd.Args, said)
	}
}

func TestEveryRoleCanDoItsWork(t *testing.T) {
	t.Parallel()
	n := natsWithTeams(t, "shop")
	executor := serveTeam(t, n, "shop")
	viewer := loginAs(t, n, "shop", "viewer")
	operator := loginAs(t, n, "shop", "operator")
	application := loginAs(t, n, "shop", "application")
	works := func(who env, args ...string) *process {
		t.Helper()
		p := who.run(t, 0, append(args, "--log-level=debug")...)
		if strings.Contains(p.stderr.String(), "Violation") {
			t.Errorf("%v met a refusal: %s", args, &p.stderr)
		}
		return p
	}
	works(operator, "table", "create", "shop.prices", "--buckets=1", "--option=changelog-producer=lookup")
	works(application, "table", "write", "shop.prices", rowsFile(t, `{"key":"tea","value":1}`, `{"key":"jam","value":2,"partition":"p"}`))
	operator.requireDenied(t, "tamp.log.", "table", "write", "shop.prices", rowsFile(t, `{"key":"tea","value":9}`))
	works(application, "table", "get", "shop.prices", "tea").awaitOutput(`"value":1`)
	works(application, "table", "commit", "shop.prices")
	works(application, "table", "scan", "shop.prices").awaitOutput("jam")
	works(application, "table", "changelog", "shop.prices").awaitOutput("jam")
	works(application, "table", "changelog", "shop.prices", "--from-start").awaitOutput("jam")
	reply, err := n.Connect(t, nats.UserInfo("shop-application", secret), nats.CustomInboxPrefix("_INBOX.application")).
		Request(messages.SubjectTableWrite, []byte(`{"database":"shop","table":"prices","rows":[{"key":"oil","value":3}]}`), waitTimeout)
	testutil.Must(t, err)
	equal(t, "a plain write's reply", strings.TrimSpace(string(reply.Data)), `{"written":1}`)

	equal(t, "a dry run", decode[record](works(operator, "compact", "--cluster", "--dry-run", "--json")).Buckets.Failed, 0)
	done := decode[record](works(operator, "compact", "--cluster", "--mode=optimize", "--json"))
	equal(t, "counts", done.Buckets, messages.Counts{Total: 3, Succeeded: 3})
	works(operator, "policy", "set", "often", "--database=shop", "--table=orders", "--cron=@every 1s")
	eventually(t, "the policy has run", func() bool {
		return slices.ContainsFunc(decode[[]record](works(viewer, "list", "--json")), func(r record) bool {
			return r.Policy == "often" && r.State == messages.Succeeded
		})
	})
	works(viewer, "policy", "list").awaitOutput("often")
	works(operator, "policy", "delete", "often")
	works(viewer, "get", string(done.ID), "--buckets")
	works(viewer, "table", "describe", "shop.prices")
	works(operator, "table", "drop", "shop.prices")
	executor.signal(syscall.SIGTERM).awaitExit(0)
	works(operator, "forget", "e1")
}

func TestAViewerWatchesButCannotCancel(t *testing.T) {
	t.Parallel()
	n := natsWithTeams(t, "shop")
	serveTeam(t, n, "shop")
	viewer := loginAs(t, n, "shop", "viewer")
	operator := loginAs(t, n, "shop", "operator")
	id := decode[record](operator.run(t, 0, "compact", "--cluster", slowRate, "--detach", "--json")).ID
	watcher := viewer.start(t, "watch", string(id))
	watcher.awaitOutput(`/a on e1: `)
	viewer.requireDenied(t, "tamp.api.cancel", "cancel", string(id))
	viewer.requireDenied(t, "tamp.api.compact", "compact", "--cluster")

	for _, role := range []string{"viewer", "application", "executor"} {
		nc := n.Connect(t, nats.UserInfo("shop-"+role, secret))
		refused := func(subject string, err error) {
			t.Helper()
			testutil.Must(t, errors.Join(err, nc.FlushTimeout(time.Minute)))
			if err := nc.LastError(); !errors.Is(err, nats.ErrPermissionViolation) || !strings.Contains(err.Error(), subject) {
				t.Errorf("the %s may use %s, want a refusal", role, subject)
			}
		}
		for _, subject := range []string{
			messages.SubjectCancel, messages.SubjectPause, messages.SubjectPolicySet, messages.SubjectTableDrop,
			messages.EventSubject(id, messages.EventCancel), execmsg.NoticeSubject("e1"), messages.WorkSubject("e1"),
			"$KV.TAMP_OPS." + messages.OperationKey(id), "$KV.TAMP_OPS.active", "$KV.TAMP_CLUSTER.lease.planner",
			"$JS.API.STREAM.PURGE.KV_TAMP_OPS", "$JS.API.STREAM.DELETE.TAMP_EVENTS", "$JS.API.STREAM.UPDATE.KV_TAMP_OPS",
		} {
			refused(subject, nc.Publish(subject, []byte(`{"id":"`+id+`"}`)))
		}
		for _, subject := range []string{"_INBOX.>", "_INBOX.control.>", messages.SubjectCancel} {
			_, err := nc.SubscribeSync(subject)
			refused(subject, err)
		}
	}
	equal(t, "state", decode[record](viewer.run(t, 0, "get", string(id), "--json")).State, messages.Running)
	operator.run(t, 0, "cancel", string(id))
	if said := watcher.awaitExit(130).stderr.String(); strings.Contains(said, "Violation") {
		t.Errorf("want no permissions violation from the watcher; got %s", said)
	}
}

func TestTheWrongRoleIsToldSo(t *testing.T) {
	t.Parallel()
	n := natsWithTeams(t, "shop")
	viewer := loginAs(t, n, "shop", "viewer")
	viewer.requireDenied(t, "--inbox-prefix", "status", "--inbox-prefix=_INBOX")
	viewer.requireDenied(t, "KV_TAMP_TABLES", "table", "get", "shop.prices", "tea")
	viewer.requireDenied(t, "$JS.API.STREAM.", "serve", "planner")
	loginAs(t, n, "shop", "executor").requireDenied(t, "--inbox-prefix", "serve", "executor", "--id=e1", "--inbox-prefix=_INBOX")
}

func TestTeamsInTheirOwnAccountsDoNotMeet(t *testing.T) {
	t.Parallel()
	teams := []string{"red", "blue"}
	n := natsWithTeams(t, teams...)
	var ids []string
	for _, team := range teams {
		serveTeam(t, n, team)
		ids = append(ids, string(decode[record](loginAs(t, n, team, "operator").run(t, 0, "compact", "--cluster", slowRate, "--detach", "--json")).ID))
	}
	for i, team := range teams {
		operator := loginAs(t, n, team, "operator")
		equal(t, "cancelling the other's", decode[record](operator.run(t, 1, "cancel", ids[1-i], "--json")).Error.Code, store.CodeNotFound)
		if seen := decode[[]record](operator.run(t, 0, "list", "--json")); len(seen) != 1 || string(seen[0].ID) != ids[i] || seen[0].State.Terminal() {
			t.Errorf("%s sees %+v, want only its own active operation", team, seen)
		}
	}
}
