package etcd

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tamp/tamp/internal/base/testutil"
)

// fakeMember answers the requests of a view, for a cluster whose leader has the id 1.
type fakeMember struct {
	pb.UnimplementedClusterServer
	pb.UnimplementedKVServer
	pb.UnimplementedMaintenanceServer
	id       uint64
	members  []*pb.Member
	onStatus func() error
}

// serve starts the member, and returns its URL.
func (m *fakeMember) serve(t *testing.T) string {
	t.Helper()
	server := grpc.NewServer()
	pb.RegisterClusterServer(server, m)
	pb.RegisterKVServer(server, m)
	pb.RegisterMaintenanceServer(server, m)
	listener := testutil.Value(net.Listen("tcp", "127.0.0.1:0"))(t)
	go func() { _ = server.Serve(listener) }() // It ends with Stop.
	t.Cleanup(server.Stop)
	return "http://" + listener.Addr().String()
}

func (m *fakeMember) MemberList(context.Context, *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	return &pb.MemberListResponse{Members: m.members}, nil
}

func (*fakeMember) Range(context.Context, *pb.RangeRequest) (*pb.RangeResponse, error) {
	return &pb.RangeResponse{}, nil
}

func (m *fakeMember) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	return &pb.StatusResponse{Header: &pb.ResponseHeader{MemberId: m.id}, Leader: 1}, m.onStatus()
}

// The check of health ignores a learner, so the wait for one must not age what the others said.
func TestAViewShowsAVoterThatFailedDuringTheWaitForALearner(t *testing.T) {
	var failed atomic.Bool
	learner := &fakeMember{id: 2, onStatus: func() error {
		time.Sleep(200 * time.Millisecond)
		failed.Store(true)
		return nil
	}}
	voter := &fakeMember{id: 1, onStatus: func() error {
		if failed.Load() {
			return status.Error(codes.Internal, "it has failed")
		}
		return nil
	}}
	voter.members = []*pb.Member{{ID: 1, Name: "a"}, {ID: 2, Name: "b", IsLearner: true, ClientURLs: []string{learner.serve(t)}}}
	config := testutil.Value(Config{Endpoints: []string{voter.serve(t)}}.normalize())(t)
	s := testutil.Value(connect(t.Context(), config))(t)
	defer s.close()

	v := testutil.Value(s.observe(t.Context()))(t)
	if checkHealth(v) == nil {
		t.Error("the cluster is called healthy, though its voting member failed before the view was complete")
	}
}
