package tablehost

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"sync"

	"github.com/nats-io/nats.go/micro"
	"golang.org/x/sync/semaphore"

	"github.com/tamp/tamp/internal/cluster/endpoint"
	"github.com/tamp/tamp/internal/cluster/schema"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// maxRequests is how many requests of one kind a table host works on at once.
	maxRequests  = 64
	defaultLimit = 1000
	replyHeaders = 512
)

// gateway does for plain JSON requests what pkg/client does for Go programs.
type gateway struct {
	client *client.Client
	server endpoint.Server
}

// serveRows answers JSON requests for rows until ctx ends. All table hosts share these
// requests.
func (s *session) serveRows(ctx context.Context, running *sync.WaitGroup) error {
	nc := s.clusterState.Conn()
	c, err := client.New(nc)
	if err != nil {
		return err
	}
	g := gateway{c, endpoint.Server{Conn: nc, Tracer: s.tracer, Failures: &s.failures, MaxRequest: int(nc.MaxPayload()), Live: func() bool { return true }}}
	rows, err := micro.AddService(nc, micro.Config{Name: "tamp-tables", Version: "1.0.0", Description: "reads and writes hosted tables"})
	if err != nil {
		return err
	}
	running.Go(func() {
		<-ctx.Done()
		_ = rows.Stop() // fails only on a closed connection
	})
	for subject, handle := range map[string]micro.HandlerFunc{
		messages.SubjectTableWrite:  endpoint.Endpoint(ctx, g.server, g.write),
		messages.SubjectTableDelete: endpoint.Endpoint(ctx, g.server, g.delete),
		messages.SubjectTableGet:    endpoint.Endpoint(ctx, g.server, g.get),
		messages.SubjectTableScan:   endpoint.Endpoint(ctx, g.server, g.scan),
		messages.SubjectTableCommit: endpoint.Endpoint(ctx, g.server, g.commit),
	} {
		slots := semaphore.NewWeighted(maxRequests)
		concurrently := micro.HandlerFunc(func(request micro.Request) {
			// Requests that arrive during shutdown still get a reply, so this wait cannot fail.
			_ = slots.Acquire(context.WithoutCancel(ctx), 1)
			go func() {
				defer slots.Release(1)
				handle(request)
			}()
		})
		if err := rows.AddEndpoint(strings.TrimPrefix(subject, "tamp.api.table."), concurrently, micro.WithEndpointSubject(subject)); err != nil {
			return err
		}
	}
	return nil
}

// These are the requests of pkg/messages as they may be written, with keys that need not be text.
type (
	writeRequest struct {
		messages.WriteRequest
		Rows []schema.WrittenRow `json:"rows"`
	}
	keysRequest struct {
		messages.Partition
		Key  schema.WrittenKey   `json:"key"`
		Keys []schema.WrittenKey `json:"keys"`
	}
	scanRequest struct {
		messages.ScanRequest
		From   schema.WrittenBound `json:"from"`
		To     schema.WrittenBound `json:"to"`
		Prefix schema.WrittenBound `json:"prefix"`
	}
)

// getReply is the reply for one key or for several, whichever is not nil.
type getReply struct {
	*messages.GetRowReply
	*messages.GetRowsReply
}

// keys returns the request's one key, or its several.
func (r keysRequest) keys() ([]string, error) {
	if r.Keys == nil {
		return []string{string(r.Key)}, nil
	}
	if r.Key != "" {
		return nil, store.Errorf(store.CodeInvalid, "give key or keys, not both")
	}
	keys := make([]string, len(r.Keys))
	for i, key := range r.Keys {
		keys[i] = string(key)
	}
	return keys, nil
}

func (g gateway) write(ctx context.Context, req writeRequest) (reply messages.WriteReply, err error) {
	table, err := g.client.Table(ctx, req.TableName)
	if err != nil {
		return reply, err
	}
	rows := make([]messages.Row, len(req.Rows))
	for i, written := range req.Rows {
		rows[i] = written.WithTextKey()
		rows[i].Partition = cmp.Or(written.Partition, req.Partition.Partition)
	}
	reply.Written, err = table.WriteOnce(ctx, cmp.Or(req.ID, rand.Text()), rows...)
	return reply, err
}

func (g gateway) delete(ctx context.Context, req keysRequest) (reply messages.WriteReply, err error) {
	keys, err := req.keys()
	if err != nil {
		return reply, err
	}
	table, err := g.client.Table(ctx, req.TableName)
	if err == nil {
		reply.Written, err = table.Delete(ctx, req.Partition.Partition, keys...)
	}
	return reply, err
}

func (g gateway) get(ctx context.Context, req keysRequest) (reply getReply, err error) {
	keys, err := req.keys()
	if err != nil {
		return reply, err
	}
	table, err := g.client.Table(ctx, req.TableName)
	if err != nil {
		return reply, err
	}
	if req.Keys == nil {
		reply.GetRowReply = new(messages.GetRowReply)
		reply.Value, reply.Found, err = table.Get(ctx, req.Partition.Partition, keys[0])
		return reply, err
	}
	reply.GetRowsReply = &messages.GetRowsReply{Rows: []messages.Row{}}
	room := int(g.server.Conn.MaxPayload())
	for r, err := range table.GetRows(ctx, req.Partition.Partition, keys...) {
		room -= len(r.Value)
		if err == nil && room < 0 {
			err = store.Errorf(store.CodeInvalid, "the rows do not fit into one reply; ask for fewer keys")
		}
		if err != nil {
			return reply, err
		}
		if r.Value != nil {
			reply.Rows = append(reply.Rows, r)
		}
	}
	return reply, nil
}

func (g gateway) scan(ctx context.Context, req scanRequest) (reply messages.ScanReply, err error) {
	table, err := g.client.Table(ctx, req.TableName)
	if err != nil {
		return reply, err
	}
	if req.Limit < 0 {
		return reply, store.Errorf(store.CodeInvalid, "limit %d is negative", req.Limit)
	}
	limit := cmp.Or(req.Limit, defaultLimit)
	page := endpoint.NewPage[messages.Row](g.server.Conn, 0)
	keyColumns := len(table.Definition().Key)
	opts := client.ScanOptions{
		Partition: req.Partition.Partition, Unnamed: req.Unnamed, After: req.After, PageRows: limit + 1,
		From: req.From.Text(keyColumns), To: req.To.Text(keyColumns), Prefix: req.Prefix.Text(keyColumns),
	}
	for r, err := range table.Scan(ctx, opts) {
		if err != nil {
			return reply, err
		}
		if len(page.Items) == limit || !page.Add(r) {
			last := page.Items[len(page.Items)-1]
			reply.Next = messages.RowKey{Partition: last.Partition, Key: last.Key}
			break
		}
	}
	reply.Rows = page.Items
	return leaveRoomForNext(reply, int(g.server.Conn.MaxPayload())-replyHeaders)
}

// leaveRoomForNext removes rows from the end of the reply until the key in Next, which can
// be long, fits as well.
func leaveRoomForNext(reply messages.ScanReply, room int) (messages.ScanReply, error) {
	size := func(v any) int { data, _ := codec.JSON(v); return len(data) + 1 } // rows are valid JSON
	for rest := size(messages.ScanReply{Rows: reply.Rows}); rest+size(reply.Next) > room; {
		n := len(reply.Rows) - 1
		if n < 1 {
			return messages.ScanReply{}, errTooLarge
		}
		rest -= size(reply.Rows[n])
		reply.Rows, reply.Next = reply.Rows[:n], messages.RowKey{Partition: reply.Rows[n-1].Partition, Key: reply.Rows[n-1].Key}
	}
	return reply, nil
}

func (g gateway) commit(ctx context.Context, req messages.CommitRequest) (reply messages.CommitReply, err error) {
	table, err := g.client.Table(ctx, req.TableName)
	if err == nil {
		reply.Buckets, err = table.Commit(ctx, req.Partition.Partition, req.Compact)
	}
	return reply, err
}
