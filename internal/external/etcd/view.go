package etcd

import (
	"regexp"
	"slices"
	"strconv"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/tamp/tamp/pkg/store"
)

// The alarms of etcd.
const (
	alarmNoSpace = "NOSPACE"
	alarmCorrupt = "CORRUPT"
)

// view is the cluster at one moment. Its members are in the order of their ids.
type view struct {
	members []member
	alarms  []alarm
}

// member is what one member said about itself. Sizes are bytes.
type member struct {
	id uint64
	// name is printable, and never empty.
	name    string
	learner bool
	// unreachable is why the member gave no status. The fields below it are then zero.
	unreachable error

	url      string
	conn     *grpc.ClientConn
	version  string
	leader   uint64
	revision int64
	size     int64
	inUse    int64
	// quota is 0 if it is unknown, and negative if there is no limit.
	quota  int64
	alarms []alarm
	// readError is why a linearizable read failed, and latency is how long the status and
	// that read took together.
	readError error
	latency   time.Duration
}

// alarm is an alarm that a member has raised. It affects the whole cluster.
type alarm struct {
	member uint64
	kind   string
}

func (m member) garbage() int64 { return max(m.size-m.inUse, 0) }

func (m member) leads() bool { return m.leader == m.id }

// voters returns the members that are not learners.
func (v view) voters() []member {
	return slices.DeleteFunc(slices.Clone(v.members), func(m member) bool { return m.learner })
}

// find returns the member with the given id.
func (v view) find(id uint64) (member, bool) {
	i := slices.IndexFunc(v.members, func(m member) bool { return m.id == id })
	if i < 0 {
		return member{}, false
	}
	return v.members[i], true
}

// raised reports whether any member has an alarm of the given kind.
func (v view) raised(kind string) bool {
	return slices.ContainsFunc(v.alarms, func(a alarm) bool { return a.kind == kind })
}

// alarmOf returns the most serious alarm of a member, or nothing.
func (v view) alarmOf(id uint64) string {
	for _, kind := range []string{alarmCorrupt, alarmNoSpace} {
		if slices.Contains(v.alarms, alarm{id, kind}) {
			return kind
		}
	}
	return ""
}

// describe returns a member as results show it.
func (v view) describe(m member) store.Member {
	return store.Member{
		Name: m.name, ID: formatID(m.id), Version: m.version, Leader: m.leads(), Learner: m.learner,
		Size: m.size, Reclaimable: m.garbage(), Quota: max(m.quota, 0), Alarm: v.alarmOf(m.id),
	}
}

func formatID(id uint64) string { return strconv.FormatUint(id, 16) }

var alarmText = regexp.MustCompile(`(?:memberID:\s*(\d+)\s+)?alarm:\s*(\w+)`)

// alarmsOf reads the alarms among the errors of a status. etcd's own request for the alarms
// goes through raft, so it would write to the log and need a leader.
func alarmsOf(status *pb.StatusResponse) []alarm {
	var alarms []alarm
	for _, line := range status.GetErrors() {
		if match := alarmText.FindStringSubmatch(line); match != nil {
			id, _ := strconv.ParseUint(match[1], 10, 64) // The text leaves out an id of 0.
			alarms = append(alarms, alarm{id, match[2]})
		}
	}
	return alarms
}
