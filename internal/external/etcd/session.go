package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/tamp/tamp/pkg/store"
)

const (
	// keepAlive is how often an idle connection is tested, so that a long request notices a
	// host that has gone. etcd closes a connection that is tested more often than every 5 seconds.
	keepAlive = 30 * time.Second
	// maxAttempts limits the client's own attempts at a request, which include one after it
	// has renewed its token. It never repeats a request that changes anything.
	maxAttempts = 3
	// longRequestTimeout limits a request that reads or rewrites a member's whole file.
	longRequestTimeout = time.Hour
)

// session holds the connections of one call to a cluster.
type session struct {
	config Config
	tls    *tls.Config
	// client is logged in at the first endpoint that answered. It renews the token that all
	// of conns share.
	client    *clientv3.Client
	clusterID uint64

	mu sync.Mutex
	// conns holds a connection for each URL that was tried.
	conns map[string]*grpc.ClientConn
	// urls holds, for each member id, the URL at which that member has answered.
	urls map[uint64]string
}

// connect logs in at the first endpoint that answers. The caller must close the session.
func connect(ctx context.Context, config Config) (*session, error) {
	tlsConfig, err := config.loadTLS()
	if err != nil {
		return nil, err
	}
	var first error
	for _, endpoint := range config.Endpoints {
		s := &session{config: config, tls: tlsConfig, conns: map[string]*grpc.ClientConn{}, urls: map[uint64]string{}}
		err := explain(s.login(ctx, endpoint))
		if err == nil {
			return s, nil
		}
		s.close()
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if errors.Is(err, store.CodePermission) {
			return nil, err
		}
		first = cmp.Or(first, fmt.Errorf("cannot use etcd at %s: %w", endpoint, err))
	}
	return nil, first
}

// login makes the session's client, and learns the cluster's id.
func (s *session) login(ctx context.Context, endpoint string) error {
	// The client must outlive ctx, because a cancelled job waits for its defragmentation.
	clientCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, cancel)()
	reconnect := backoff.DefaultConfig
	reconnect.MaxDelay = time.Second
	client, err := clientv3.New(clientv3.Config{
		Context:              clientCtx,
		Endpoints:            []string{endpoint},
		TLS:                  s.tls,
		Username:             s.config.User,
		Password:             s.config.Password,
		DialTimeout:          s.requestTimeout(), // The client applies it only to the login.
		DialKeepAliveTime:    keepAlive,
		DialKeepAliveTimeout: keepAlive,
		MaxUnaryRetries:      maxAttempts,
		Logger:               zap.NewNop(),
		DialOptions: []grpc.DialOption{
			grpc.WithChainUnaryInterceptor(failFast),
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: s.config.DialTimeout}),
		},
	})
	if err != nil {
		return err
	}
	s.client = client
	list, err := s.listMembers(ctx)
	s.clusterID = list.GetHeader().GetClusterId()
	return err
}

// failFast makes a request fail as soon as its connection does. The client would otherwise
// wait for the deadline, and report that in place of the cause.
func failFast(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	return invoke(ctx, method, req, reply, conn, append(opts, grpc.WaitForReady(false))...)
}

// requestTimeout limits a short request, which may have to connect first.
func (s *session) requestTimeout() time.Duration {
	return s.config.DialTimeout + s.config.CommandTimeout
}

// listMembers asks the session's endpoint for the members. The request is not linearizable,
// so that a cluster without a leader can still be described.
func (s *session) listMembers(ctx context.Context) (*pb.MemberListResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, s.requestTimeout())
	defer cancel()
	return pb.NewClusterClient(s.client.ActiveConnection()).MemberList(ctx, &pb.MemberListRequest{})
}

// dial returns the connection to a URL, which it makes on first use.
func (s *session) dial(url string) (*grpc.ClientConn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if conn := s.conns[url]; conn != nil {
		return conn, nil
	}
	conn, err := s.client.Dial(url)
	if err == nil {
		s.conns[url] = conn
	}
	return conn, err
}

// close ends every connection. Their errors say only that they were closed already.
func (s *session) close() {
	for _, conn := range s.conns {
		_ = conn.Close()
	}
	if s.client != nil {
		_ = s.client.Close()
	}
}
