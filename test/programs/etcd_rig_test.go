//go:build unix

package programs

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/test/etcdtest"
)

const (
	// valueSize is the size of the values that make garbage, and bloatWrites is their number.
	valueSize   = 200_000
	bloatWrites = 20
	// smallQuota is a flag with which a member is full after about forty such values.
	smallQuota = "--quota-backend-bytes=8388608"
)

// etcdRig is one test on one version of etcd.
type etcdRig struct {
	shell
	*etcdtest.Cluster
	installation, version string
}

// report is the JSON of `tamp compact`.
type report struct {
	messages.Operation
	Results []messages.BucketStatus `json:"results"`
	Members []store.Member          `json:"members"`
}

// inspection is the JSON of `tamp inspect`.
type inspection struct {
	Stores []store.Info `json:"stores"`
}

// onEveryEtcd runs a test once for each installed version of etcd.
func onEveryEtcd(t *testing.T, test func(t *testing.T, e *etcdRig)) {
	t.Parallel()
	if len(etcdtest.Installations()) == 0 {
		t.Skip("TAMP_TEST_ETCD is not set; run make test-programs")
	}
	for _, installation := range etcdtest.Installations() {
		version := testutil.Value(etcdtest.Version(installation))(t)
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			test(t, &etcdRig{shell: newShell(t, installation), installation: installation, version: version})
		})
	}
}

// run starts the test's cluster.
func (e *etcdRig) run(opts etcdtest.Options) {
	e.t.Helper()
	opts.Installation = e.installation
	opts.Dir = e.dir
	e.Cluster = testutil.Value(etcdtest.Start(e.t.Context(), opts))(e.t)
	e.t.Cleanup(e.Close)
}

// url returns the one URL from which tamp finds the cluster.
func (e *etcdRig) url() string { return e.Members[0].URL }

func (e *etcdRig) client() *clientv3.Client { return e.Members[0].Client }

// compact runs `tamp compact --etcd`, and requires the given exit status.
func (e *etcdRig) compact(status int, flags ...string) *process {
	e.t.Helper()
	return e.tamp(status, append([]string{"compact", "--etcd", e.url()}, flags...)...)
}

// recipe returns a recipe of the manual, with the address of a member.
func (e *etcdRig) recipe(heading, language string, m *etcdtest.Member) string {
	e.t.Helper()
	_, address, _ := strings.Cut(m.URL, "://")
	return strings.ReplaceAll(recipe(e.t, "docs/guides/etcd.md", heading, language), "127.0.0.1:2379", address)
}

// retry repeats a request until it passes, because a busy machine causes elections.
func (e *etcdRig) retry(request func(ctx context.Context) error) {
	e.t.Helper()
	testutil.Must(e.t, etcdtest.Retry(e.t.Context(), request))
}

// put writes a large value, and returns its revision, or 0 if etcd has no space.
func (e *etcdRig) put(key string) (revision int64) {
	e.t.Helper()
	value := make([]byte, valueSize)
	_, _ = rand.Read(value) // It never fails.
	e.retry(func(ctx context.Context) error {
		reply, err := e.client().Put(ctx, key, string(value))
		if errors.Is(err, rpctypes.ErrNoSpace) {
			return nil
		}
		if err == nil {
			revision = reply.Header.Revision
		}
		return err
	})
	return revision
}

// addHistory overwrites one key many times, and returns the latest revision.
func (e *etcdRig) addHistory() (revision int64) {
	e.t.Helper()
	for range bloatWrites {
		revision = e.put("big")
	}
	return revision
}

// dropHistory turns the old revisions into garbage on every voting member.
func (e *etcdRig) dropHistory() {
	e.t.Helper()
	revision := e.status(e.Members[0]).Header.Revision
	for _, m := range e.Members[:e.Options.Members] {
		e.retry(func(ctx context.Context) error {
			_, err := m.Client.Compact(ctx, revision, clientv3.WithCompactPhysical())
			if errors.Is(err, rpctypes.ErrCompacted) {
				return nil
			}
			return err
		})
	}
}

// bloat leaves every member's file mostly garbage, and waits until etcd's figures show that.
func (e *etcdRig) bloat() {
	e.t.Helper()
	e.addHistory()
	e.dropHistory()
	for _, m := range e.Members {
		e.retry(func(ctx context.Context) error {
			if status := e.status(m); status.DbSizeInUse < status.DbSize/4 {
				return nil
			}
			_, err := e.client().Put(ctx, "small", "value")
			return errors.Join(err, errors.New("the garbage does not show"))
		})
	}
}

// fill writes until etcd raises NOSPACE. key names each write's key.
func (e *etcdRig) fill(key func(i int) string) {
	e.t.Helper()
	for i := 0; e.put(key(i)) != 0; i++ {
		time.Sleep(5 * time.Millisecond) // etcd checks the quota against what it has committed.
	}
	eventually(e.t, "the alarm is raised", func() bool { return e.alarms() > 0 })
}

// halveQuota restarts the members with half of smallQuota. A full file always has some free
// pages, so a defragmentation alone could otherwise bring it below its quota.
func (e *etcdRig) halveQuota() {
	e.t.Helper()
	for _, m := range e.Members {
		script := string(testutil.Value(os.ReadFile(filepath.Join(m.Dir, "etcd.sh")))(e.t))
		e.in(m.Dir).write("etcd.sh", strings.Replace(script, smallQuota, "--quota-backend-bytes=4194304", 1))
		testutil.Must(e.t, m.Kill())
	}
	for _, m := range e.Members {
		e.retry(func(context.Context) error {
			listener, err := net.Listen("tcp", strings.TrimPrefix(m.PeerURL, "http://"))
			if err != nil {
				return err
			}
			return listener.Close()
		})
		testutil.Must(e.t, m.Start())
	}
	for _, m := range e.Members {
		e.retry(func(ctx context.Context) error {
			_, err := m.Client.Get(ctx, "health")
			return err
		})
	}
}

func (e *etcdRig) status(m *etcdtest.Member) (status *clientv3.StatusResponse) {
	e.t.Helper()
	e.retry(func(ctx context.Context) (err error) {
		status, err = m.Client.Status(ctx, m.URL)
		return err
	})
	return status
}

// alarms returns the number of raised alarms.
func (e *etcdRig) alarms() (count int) {
	e.t.Helper()
	e.retry(func(ctx context.Context) error {
		reply, err := e.client().AlarmList(ctx)
		if err == nil {
			count = len(reply.Alarms)
		}
		return err
	})
	return count
}

// hasRevision reports whether etcd still has a revision.
func (e *etcdRig) hasRevision(revision int64) (has bool) {
	e.t.Helper()
	e.retry(func(ctx context.Context) error {
		_, err := e.client().Get(ctx, "big", clientv3.WithRev(revision))
		has = err == nil
		if errors.Is(err, rpctypes.ErrCompacted) {
			return nil
		}
		return err
	})
	return has
}

// leader returns the member that leads.
func (e *etcdRig) leader() *etcdtest.Member {
	e.t.Helper()
	i := -1
	eventually(e.t, "a member leads", func() bool {
		i = slices.IndexFunc(e.Members, func(m *etcdtest.Member) bool {
			status := e.status(m)
			return status.Leader == status.Header.MemberId
		})
		return i >= 0
	})
	return e.Members[i]
}

// wantShrunk requires that the garbage of bloat has left the files of the given members.
func (e *etcdRig) wantShrunk(members ...*etcdtest.Member) {
	e.t.Helper()
	for _, m := range members {
		if size := e.status(m).DbSize; size > bloatWrites*valueSize/2 {
			e.t.Errorf("%s takes %d bytes, want under half of its garbage", m.Name, size)
		}
	}
}

// defragmentation is one defragmentation, as a member's log tells it.
type defragmentation struct {
	member       string
	began, ended time.Time
}

var defragmentLine = regexp.MustCompile(`"ts":"([^"]+)".*"msg":"(starting|finished) defragment"`)

// defragmentations returns those of all members, in the order in which they began.
func (e *etcdRig) defragmentations() []defragmentation {
	e.t.Helper()
	var all []defragmentation
	for _, m := range e.Members {
		log := testutil.Value(os.ReadFile(filepath.Join(m.Dir, "etcd.log")))(e.t)
		for _, match := range defragmentLine.FindAllStringSubmatch(string(log), -1) {
			at := testutil.Value(time.Parse("2006-01-02T15:04:05.999999Z0700", match[1]))(e.t)
			if match[2] == "starting" {
				all = append(all, defragmentation{member: m.Name, began: at})
			} else {
				all[len(all)-1].ended = at
			}
		}
	}
	slices.SortFunc(all, func(a, b defragmentation) int { return a.began.Compare(b.began) })
	return all
}

// wantDefragmentations requires a number of defragmentations so far, and that no two members
// had one at the same time.
func (e *etcdRig) wantDefragmentations(count int) []defragmentation {
	e.t.Helper()
	all := e.defragmentations()
	if len(all) != count {
		e.t.Fatalf("the logs show these defragmentations, want %d: %v", count, all)
	}
	for i := 1; i < len(all); i++ {
		if all[i].member != all[i-1].member && all[i].began.Before(all[i-1].ended) {
			e.t.Errorf("%v overlaps %v, want one member at a time", all[i], all[i-1])
		}
	}
	return all
}

func sameKey(int) string { return "big" }

func newKey(i int) string { return fmt.Sprint("big-", i) }
