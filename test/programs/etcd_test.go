//go:build unix

package programs

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/test/etcdtest"
)

func TestEtcdUnderWritesLosesNothingAndTheLeaderGoesLast(t *testing.T) {
	onEveryEtcd(t, func(t *testing.T, e *etcdRig) {
		// The long election timeout keeps a busy machine from changing the leader.
		e.run(etcdtest.Options{Members: 3, Flags: []string{"--election-timeout=4000"}})
		e.bloat()
		leader := e.leader()
		stop := e.Write(t.Context(), time.Second)
		e.script(e.recipe("A running cluster", "sh", e.Members[0])).prints(
			`RECLAIMABLE +QUOTA`, `WOULD FREE`, `BEFORE +AFTER +FREED +PAUSE`,
			leader.Name+` .*\d+m?s +was the leader`, `verified, same digest before and after: hashkv:\d+@\d+`)
		testutil.Must(t, e.CheckWrites(t.Context(), stop()))
		e.wantShrunk(e.Members...)

		order := e.wantDefragmentations(3)
		if order[2].member != leader.Name {
			t.Errorf("the order was %v, want %s last", order, leader.Name)
		}
		if e.leader() == leader {
			t.Errorf("%s still leads, want the leadership moved before its turn", leader.Name)
		}
	})
}

func TestEtcdIsOnlyMeasuredByInspectADryRunAndAHighThreshold(t *testing.T) {
	onEveryEtcd(t, func(t *testing.T, e *etcdRig) {
		e.run(etcdtest.Options{Members: 3, Flags: []string{smallQuota}})
		e.bloat()
		info := decode[inspection](e.tamp(0, "inspect", "--etcd", e.url(), "--json")).Stores[0]
		if info.Engine != store.Etcd || !info.InUse || len(info.Members) != 3 || info.Reclaimable < info.Size/2 {
			t.Fatalf("got %+v, want three members in use that are mostly garbage", info)
		}
		for _, got := range info.Members {
			m := e.Members[slices.IndexFunc(e.Members, func(m *etcdtest.Member) bool { return m.Name == got.Name })]
			if got.Size != e.status(m).DbSize || got.Quota != 8<<20 || got.Version != e.version {
				t.Errorf("got %+v, want the member's size, a quota of 8 MiB and version %s", got, e.version)
			}
		}
		dry := decode[report](e.compact(0, "--dry-run", "--json"))
		estimate := dry.Results[0].Estimate
		if len(dry.Members) != 3 || !estimate.InUse || estimate.Refusal != "" {
			t.Errorf("got %+v and %+v, want three members in use", estimate, dry.Members)
		}
		e.compact(0, "--min-garbage", "99%").prints(`(?s)(left alone: \d+% garbage is below 99%.*){3}`)
		e.wantDefragmentations(0)

		// Only the members that are above the threshold have their turn.
		e.retry(func(ctx context.Context) error {
			_, err := e.client().Defragment(ctx, e.url())
			return err
		})
		result := decode[report](e.compact(0, "--min-garbage", "30%", "--json", "--metrics-file", "tamp.prom")).Results[0].Result
		for _, m := range result.Members {
			if skipped := m.Name == "m1"; skipped != (m.Skipped != "") || skipped != (m.Pause == 0) || skipped != (m.After == m.Size) {
				t.Errorf("got %+v, want m1 alone to be skipped", m)
			}
		}
		if want := estimate.Freed * 2 / 3; result.Freed() < want*8/10 || result.Freed() > want*12/10 {
			t.Errorf("freed %d bytes, want about the estimate's %d for two members", result.Freed(), want)
		}
		e.wantDefragmentations(3)
		e.script("cat tamp.prom").prints(fmt.Sprintf(`tamp_store_bytes\{.*%s`, e.url()))
	})
}

func TestEtcdKeepsItsRevisionsUnlessTheFlagIsTyped(t *testing.T) {
	onEveryEtcd(t, func(t *testing.T, e *etcdRig) {
		e.run(etcdtest.Options{Members: 1})
		latest := e.addHistory()
		e.with("TAMP_DROP_REVISIONS=true").tamp(0, "compact", "--etcd", e.url(), "--mode", "optimize", "--verify")
		e.compact(0, "--drop-revisions", "--dry-run").prints("at least", "a real run drops old revisions first")
		e.compact(0, "--drop-revisions", "--keep-revisions", "1000").prints("no old revisions to drop")
		if !e.hasRevision(2) {
			t.Fatal("revision 2 is gone, want all history kept")
		}
		// The cluster is idle, so etcd's figures do not show the new garbage by themselves.
		e.script(e.recipe("Old revisions", "sh", e.Members[0])).prints(`m1 .*MB \(\d+%\) +\d+m?s`)
		if !e.hasRevision(latest-10) || e.hasRevision(latest-11) {
			t.Errorf("want revision %d to be the oldest", latest-10)
		}
		e.compact(0, "--drop-revisions", "--min-garbage", "60%", "--verify").prints("verified")
		e.wantShrunk(e.Members...)
		if got := e.status(e.Members[0]).Header.Revision; got != latest {
			t.Errorf("the revision is %d, want %d, since tamp writes no key", got, latest)
		}
	})
}

// A reader keeps freed pages out of etcd's figures for more commits than usual.
func TestEtcdGarbageIsFoundAfterABackupWasReadingIt(t *testing.T) {
	onEveryEtcd(t, func(t *testing.T, e *etcdRig) {
		e.run(etcdtest.Options{Members: 1})
		e.addHistory()
		backup := testutil.Value(pb.NewMaintenanceClient(e.client().ActiveConnection()).Snapshot(t.Context(), &pb.SnapshotRequest{}))(t)
		part := testutil.Value(backup.Recv())(t)
		e.dropHistory()
		for part.GetRemainingBytes() > 0 {
			part = testutil.Value(backup.Recv())(t)
		}
		e.compact(0, "--min-garbage", "50%")
		e.wantShrunk(e.Members...)
	})
}

func TestEtcdComesOutOfNoSpace(t *testing.T) {
	onEveryEtcd(t, func(t *testing.T, e *etcdRig) {
		e.run(etcdtest.Options{Members: 3, Flags: []string{smallQuota}})
		e.fill(sameKey)
		e.halveQuota()
		e.tamp(0, "inspect", "--etcd", e.url()).prints("NOSPACE alarm is raised", "--drop-revisions")
		e.compact(0).prints("the NOSPACE alarm stays", "--drop-revisions drops them")
		if e.alarms() == 0 || !e.hasRevision(2) {
			t.Fatal("want the alarm and the history to stay without the flag")
		}
		e.script(e.recipe("The NOSPACE alarm", "sh", e.Members[0])).prints("the NOSPACE alarm was disarmed", "verified")
		e.wantShrunk(e.Members...)
		if e.alarms() != 0 {
			t.Error("an alarm is still raised, want none")
		}
	})
}

func TestEtcdKeepsTheAlarmWhileLiveDataFillsTheQuota(t *testing.T) {
	onEveryEtcd(t, func(t *testing.T, e *etcdRig) {
		e.run(etcdtest.Options{Members: 1, Flags: []string{smallQuota}})
		e.fill(newKey)
		e.halveQuota()
		got := e.compact(0, "--drop-revisions", "--json").prints("delete keys, or raise")
		if m := decode[report](got).Members[0]; m.Alarm != "NOSPACE" || e.alarms() != 1 {
			t.Errorf("got %+v and %d alarms, want NOSPACE to stay", m, e.alarms())
		}
		// The file passed its quota by an amount that depends on timing, so the new quota follows
		// its size. At four fifths full, a member has room for a write but gets the warning.
		quota := fmt.Sprintf("--quota=%dB", e.status(e.Members[0]).DbSize*5/4)
		// The flag counts only where etcd's status has no quota.
		if strings.HasPrefix(e.version, "3.4.") {
			e.compact(0, quota).prints("the NOSPACE alarm was disarmed for m1", "the alarm may soon return")
		} else {
			e.compact(0, quota).prints("the NOSPACE alarm stays")
		}
	})
}

func TestEtcdIsLeftAloneWhileAMemberIsUnhealthy(t *testing.T) {
	onEveryEtcd(t, func(t *testing.T, e *etcdRig) {
		e.run(etcdtest.Options{Members: 3})
		e.bloat()
		testutil.Must(t, e.Members[2].Kill())
		e.compact(1, "--drop-revisions").prints("no member was defragmented; member m3 cannot be reached", "connection refused")
		e.tamp(1, "inspect", "--etcd", e.url()).prints("member m3 cannot be reached")
		e.wantDefragmentations(0)

		testutil.Must(t, e.Members[2].Start())
		e.status(e.Members[2])
		e.retry(func(ctx context.Context) error {
			request := &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: e.status(e.Members[1]).Header.MemberId, Alarm: pb.AlarmType_CORRUPT}
			_, err := pb.NewMaintenanceClient(e.client().ActiveConnection()).Alarm(ctx, request)
			return err
		})
		e.compact(0, "--dry-run").prints("a real run would be refused: etcd has raised its CORRUPT alarm")
		e.compact(1, "--json").prints(`"code": ?"damaged"`)
		e.wantDefragmentations(0)
	})
}

// freezeAfterFirst starts a compaction, and freezes a member other than the first as soon as
// one has been defragmented. The job cannot end without that member.
func (e *etcdRig) freezeAfterFirst(flags ...string) (job *process, frozen *etcdtest.Member) {
	e.t.Helper()
	before := len(e.defragmentations())
	job = e.startTamp(append([]string{"compact", "--etcd", e.url(), "--mode", "optimize", "--dial-timeout", "1s", "--command-timeout", "2s"}, flags...)...)
	for deadline := time.Now().Add(waitLimit); len(e.defragmentations()) == before; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			e.t.Fatalf("no member was defragmented, want one:\n%s", job.output())
		}
	}
	frozen = e.Members[1]
	if e.defragmentations()[before].member == frozen.Name {
		frozen = e.Members[2]
	}
	testutil.Must(e.t, frozen.Signal(syscall.SIGSTOP))
	return job, frozen
}

func TestEtcdJobWaitsForAMemberThatFailsAndSaysWhatIsDone(t *testing.T) {
	onEveryEtcd(t, func(t *testing.T, e *etcdRig) {
		e.run(etcdtest.Options{Members: 3})
		job, frozen := e.freezeAfterFirst("--health-timeout", "2s")
		job.awaitExit(1).prints(`already defragmented: m\d; the cluster was not healthy within 2s`, frozen.Name+` .* not done`)
		e.wantDefragmentations(1)
		testutil.Must(t, frozen.Signal(syscall.SIGCONT))
		e.status(frozen)

		job, frozen = e.freezeAfterFirst()
		job.awaitOutput("waiting: ").interrupt()
		job.awaitExit(130).prints(`m\d .* \d+m?s`, "not done")
		e.wantDefragmentations(2)
		testutil.Must(t, frozen.Signal(syscall.SIGCONT))
		e.status(frozen)

		job, frozen = e.freezeAfterFirst()
		job.awaitOutput("waiting: ")
		e.wantDefragmentations(3)
		testutil.Must(t, frozen.Signal(syscall.SIGCONT))
		job.awaitExit(0)
		e.wantDefragmentations(5)
	})
}

func TestEtcdVerifyFindsAMemberWithOtherData(t *testing.T) {
	onEveryEtcd(t, func(t *testing.T, e *etcdRig) {
		e.run(etcdtest.Options{Members: 3})
		e.addHistory()
		odd := e.Members[2]
		testutil.Must(t, odd.Signal(syscall.SIGTERM))
		// Open waits for the lock, which the member holds until it has stopped.
		db := testutil.Value(bbolt.Open(filepath.Join(odd.Dir, "data/member/snap/db"), 0, &bbolt.Options{Timeout: waitLimit}))(t)
		testutil.Must(t, db.Update(func(tx *bbolt.Tx) error {
			keys := tx.Bucket([]byte("key"))
			revision, pair := keys.Cursor().First()
			changed := slices.Clone(pair)
			changed[len(changed)/2]++
			return keys.Put(revision, changed)
		}), db.Close())
		testutil.Must(t, odd.Start())
		e.status(odd)

		e.compact(1, "--verify", "--drop-revisions").prints("failed: mismatch", "hold different data")
		e.wantDefragmentations(0)
		if !e.hasRevision(2) {
			t.Error("revision 2 is gone, want the history kept when the members differ")
		}
	})
}

func TestEtcdLearnerIsListedAndLeftAlone(t *testing.T) {
	onEveryEtcd(t, func(t *testing.T, e *etcdRig) {
		e.run(etcdtest.Options{Members: 1})
		testutil.Must(t, e.AddLearner(t.Context()))
		e.bloat()
		learner := e.Members[1]
		e.tamp(1, "inspect", "--etcd", learner.URL).prints("give the URL of a voting member")
		e.tamp(0, "compact", "--etcd", learner.URL+","+e.url(), "--verify").prints("m2 .*left alone: etcd does not defragment a learner")
		e.wantShrunk(e.Members[0])

		// tamp relies on this refusal, and should defragment learners if a version lifts it.
		if _, err := learner.Client.Defragment(t.Context(), learner.URL); err == nil || !strings.Contains(err.Error(), "learner") {
			t.Errorf("etcd's own defragmentation of a learner gave %v, want a refusal", err)
		}
		testutil.Must(t, learner.Kill())
		e.compact(0, "--mode", "optimize")
		e.wantDefragmentations(2)
	})
}

func TestEtcdMembersThatAdvertiseAWrongURLCanBeNamed(t *testing.T) {
	onEveryEtcd(t, func(t *testing.T, e *etcdRig) {
		other := &etcdRig{shell: newShell(t), installation: e.installation}
		other.run(etcdtest.Options{Members: 1})
		e.run(etcdtest.Options{Members: 3, Advertise: other.url()})
		e.compact(1, "--mode", "optimize").prints("belongs to another cluster", "give --etcd a working URL for every member")
		e.tamp(0, "compact", "--etcd", strings.Join(e.URLs(), ","), "--mode", "optimize")
		e.wantDefragmentations(3)
		other.wantDefragmentations(0)
	})
}

func TestEtcdFileOfOneMemberIsCompactedUnderNoSpace(t *testing.T) {
	onEveryEtcd(t, func(_ *testing.T, e *etcdRig) {
		e.run(etcdtest.Options{Members: 1, Flags: []string{smallQuota}})
		e.fill(sameKey)
		e.dropHistory()
		m := e.Members[0]
		e.in(m.Dir).script(e.recipe("Stopping a member to compact its file", "sh", m)).prints("verified")
		e.wantShrunk(m)
		e.with("ETCDCTL_ENDPOINTS=" + m.URL).script("etcdctl alarm disarm; etcdctl put healthy yes")
	})
}
