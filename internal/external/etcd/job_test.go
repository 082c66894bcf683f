package etcd

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/store"
)

// slowMember is a member whose defragmentation lasts until the test ends it. A real one
// gives no moment at which a test could surely cancel.
type slowMember struct {
	pb.UnimplementedMaintenanceServer
	onBegin func()
	end     chan struct{}
}

func (m *slowMember) Defragment(context.Context, *pb.DefragmentRequest) (*pb.DefragmentResponse, error) {
	m.onBegin()
	<-m.end
	return &pb.DefragmentResponse{}, nil
}

func (*slowMember) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	return &pb.StatusResponse{Header: &pb.ResponseHeader{MemberId: 1}, DbSize: 600}, nil
}

func TestACancelWaitsForTheRunningDefragmentationAndRecordsIt(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	slow := &slowMember{onBegin: cancel, end: make(chan struct{})}
	server := grpc.NewServer()
	pb.RegisterMaintenanceServer(server, slow)
	listener := testutil.Value(net.Listen("tcp", "127.0.0.1:0"))(t)
	go func() { _ = server.Serve(listener) }() // It ends with Stop.
	defer server.Stop()

	v := healthy()
	m := v.members[0]
	m.url = listener.Addr().String()
	m.conn = testutil.Value(grpc.NewClient(m.url, grpc.WithTransportCredentials(insecure.NewCredentials())))(t)
	j := &job{handled: map[uint64]bool{}, onMembers: func([]store.Member) {}}
	j.session = &session{config: Config{CommandTimeout: time.Minute}, conns: map[string]*grpc.ClientConn{m.url: m.conn}}
	defer j.session.close()
	j.req.OnProgress = func(p store.Progress) {
		if strings.Contains(p.Waiting, "cannot interrupt") {
			close(slow.end)
		}
	}

	testutil.Must(t, j.defragment(ctx, v, m))
	if got := j.members[0]; got.After != 600 || got.Pause == 0 {
		t.Errorf("got %+v, want the size and the pause of a finished defragmentation", got)
	}
	wantText(t, "the error", j.withWorkDone(ctx.Err()).Error(), "already defragmented: a")
}
