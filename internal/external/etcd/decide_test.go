package etcd

import (
	"errors"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/tamp/tamp/pkg/store"
)

// healthy returns three voting members that are 40% garbage. The first leads.
func healthy() view {
	var v view
	for i, name := range []string{"a", "b", "c"} {
		v.members = append(v.members, member{id: uint64(i + 1), name: name, leader: 1, size: 1000, inUse: 600, quota: 2000})
	}
	return v
}

// wantText requires that got holds want, and is empty if want is.
func wantText(t *testing.T, name, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) || (got == "") != (want == "") {
		t.Errorf("%s: got %q, want %q", name, got, want)
	}
}

func messageOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func TestHealthNeedsEveryVoterButIgnoresLearnersAndNoSpace(t *testing.T) {
	down := store.Errorf(store.CodeUnavailable, "refused")
	for _, c := range []struct {
		name   string
		change func(v *view)
		want   string
	}{
		{"healthy", func(*view) {}, ""},
		{"NOSPACE", func(v *view) { v.alarms = []alarm{{2, alarmNoSpace}} }, ""},
		{"a learner is down", func(v *view) { v.members[2] = member{id: 3, learner: true, unreachable: down} }, ""},
		{"CORRUPT", func(v *view) { v.alarms = []alarm{{0, alarmCorrupt}} }, "CORRUPT"},
		{"a voter is down", func(v *view) { v.members[2].unreachable = down }, "c cannot be reached: refused"},
		{"no leader", func(v *view) { v.members[1].leader = 0 }, "b has no leader"},
		{"two leaders", func(v *view) { v.members[1].leader = 2 }, "disagree"},
		{"the leader has left", func(v *view) { v.members = v.members[1:] }, "no listed member"},
		{"behind", func(v *view) { v.members[1].readError = errNoAnswer }, "b serves no reads"},
		{"slow", func(v *view) { v.members[1].latency = 2 * maxLatency }, "b takes over"},
	} {
		v := healthy()
		c.change(&v)
		wantText(t, c.name, messageOf(checkHealth(v)), c.want)
	}
}

func TestWhoeverLeadsNowGoesLastAndHandsOverToAVoterThatIsDone(t *testing.T) {
	v := healthy()
	v.members[1].learner = true
	handled := map[uint64]bool{}
	var order []string
	for m, found := nextMember(v, handled); found; m, found = nextMember(v, handled) {
		next, hasSuccessor := successor(v, handled)
		if m.leads() && (!hasSuccessor || next.name != "a") {
			t.Errorf("the successor is %q, want a", next.name)
		}
		order = append(order, m.name)
		handled[m.id] = true
		for i := range v.members { // The leadership moves by itself after the first member.
			v.members[i].leader = 3
		}
	}
	if want := []string{"b", "a", "c"}; !slices.Equal(order, want) {
		t.Errorf("got the order %v, want %v", order, want)
	}
	if next, found := successor(view{members: v.members[1:]}, handled); found {
		t.Errorf("the only voter has the successor %q, want none", next.name)
	}
}

func TestThresholds(t *testing.T) {
	for _, c := range []struct {
		name   string
		inUse  int64
		req    store.Request
		alarms []alarm
		want   string
	}{
		{"enough", 950, store.Request{}, nil, ""},
		{"too little", 960, store.Request{}, nil, "4% garbage is below 5%"},
		{"optimize", 1000, store.Request{Mode: store.Optimize}, nil, ""},
		{"NOSPACE", 1000, store.Request{}, []alarm{{2, alarmNoSpace}}, ""},
		{"a minimum under NOSPACE", 600, store.Request{MinGarbage: 0.5}, []alarm{{2, alarmNoSpace}}, "below 50%"},
	} {
		minimum := threshold(c.req, view{alarms: c.alarms})
		wantText(t, c.name, skipReason(member{size: 1000, inUse: c.inUse}, minimum), c.want)
	}
}

func TestTheAlarmIsDisarmedOnlyWithRoomBelowAKnownQuota(t *testing.T) {
	for _, c := range []struct {
		name    string
		member  member
		skipped bool
		config  Config
		want    string
	}{
		{"room", member{id: 1, size: 800, quota: 1000}, false, Config{}, ""},
		{"no limit", member{id: 1, size: 800, quota: -1}, false, Config{}, ""},
		{"a large quota", member{id: 1, size: 2<<30 - 2<<20, quota: 2 << 30}, false, Config{}, ""},
		{"just below", member{id: 1, size: 990, quota: 1000}, false, Config{}, "{drop-revisions}"},
		{"unknown quota", member{id: 1, size: 1}, false, Config{}, "{quota}"},
		{"skipped", member{id: 1, size: 1000, quota: 1000}, true, Config{}, "{min-garbage}"},
		{"kept revisions", member{id: 1, size: 1000, quota: 1000}, false, Config{DropRevisions: true, KeepRevisions: 5}, "{keep-revisions}"},
		{"live data", member{id: 1, size: 1000, quota: 1000}, false, Config{DropRevisions: true}, "delete keys"},
		{"learner", member{id: 1, size: 1000, quota: 1000, learner: true}, true, Config{}, "add it again"},
		{"unreachable", member{id: 1, unreachable: errNoAnswer}, true, Config{}, "cannot be reached"},
		{"removed", member{id: 2, size: 1, quota: 1000}, false, Config{}, "not in the cluster"},
	} {
		wantText(t, c.name, whyAlarmStays(view{members: []member{c.member}}, 1, c.skipped, c.config), c.want)
	}
}

func TestAnEstimateLeavesOutLearnersAndSkippedMembers(t *testing.T) {
	v := healthy()
	v.members[1].inUse = 900
	v.members[2].learner = true
	got, members := estimateOf(v, store.Request{MinGarbage: 0.3}, Config{})
	if want := (store.Estimate{Before: 2000, Live: 1500, Freed: 400, Written: 600, InUse: true}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if len(members) != 3 || !members[0].Leader || members[2].Skipped != skippedLearner {
		t.Errorf("got %+v, want the leader first and a skipped learner last", members)
	}
	if got, _ := estimateOf(v, store.Request{Mode: store.Migrate}, Config{DropRevisions: true}); got.Written != 0 || got.LowerBound {
		t.Errorf("a migration gave %+v, want no work", got)
	}
}

func TestOnlySafeAdvertisedURLsAreTried(t *testing.T) {
	for _, c := range []struct {
		given            string
		advertised, want []string
		reason           string
	}{
		{"https://a:1", []string{"http://b:1", "https://b:2"}, []string{"https://b:2"}, ""},
		{"http://127.0.0.1:1", []string{"http://localhost:2"}, []string{"http://localhost:2"}, ""},
		{"https://a:1", []string{"http://b:1"}, nil, "no TLS"},
		{"http://a:1", []string{"http://localhost:2379", "http://0.0.0.0:2379", "http://[::1]:2379"}, nil, "only on its own host"},
		{"http://a:1", []string{"unix://socket:1"}, nil, "no http or https URL"},
		{"http://a:1", nil, nil, "not started"},
	} {
		got, err := usableURLs(c.advertised, []string{c.given})
		wantText(t, c.given, messageOf(err), c.reason)
		if !slices.Equal(got, c.want) {
			t.Errorf("%v beside %s gave %v, want %v", c.advertised, c.given, got, c.want)
		}
	}
}

func TestHashesAreComparedOnlyOverTheSameHistory(t *testing.T) {
	members := healthy().members
	same := digest{hash: 7, compacted: 2, revision: 9}
	if got, err := sharedDigest(members, []digest{same, same, same}); got != same || err != nil {
		t.Errorf("got %v and %v, want %v", got, err, same)
	}
	if _, err := sharedDigest(members, []digest{same, same, {8, 2, 9}}); !errors.Is(err, store.CodeMismatch) {
		t.Errorf("another hash gave %v, want a mismatch", err)
	}
	if _, err := sharedDigest(members, []digest{same, same, {8, 5, 9}}); !errors.Is(err, errHistoryMoved) {
		t.Errorf("another history gave %v, want %v", err, errHistoryMoved)
	}
}

func TestAlarmsAndQuotasAreReadFromEtcdsTexts(t *testing.T) {
	status := &pb.StatusResponse{Errors: []string{"etcdserver: no leader", "memberID:18446744073709551615 alarm:NOSPACE ", "memberID:7  alarm:NOSPACE", "alarm:CORRUPT"}}
	if got, want := alarmsOf(status), []alarm{{1<<64 - 1, alarmNoSpace}, {7, alarmNoSpace}, {0, alarmCorrupt}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for metrics, want := range map[string]int64{
		"# TYPE etcd_server_quota_backend_bytes gauge\netcd_server_quota_backend_bytes 2.147483648e+09\n": 2 << 30,
		"etcd_server_quota_backend_bytes NaN\n":                                                           0,
		"404 page not found\n":                                                                            0,
	} {
		if got := quotaIn(strings.NewReader(metrics)); got != want {
			t.Errorf("%q gave the quota %d, want %d", metrics, got, want)
		}
	}
}
