package planner

import (
	"context"
	"errors"
	"strings"

	"github.com/nats-io/nats.go/micro"

	"github.com/tamp/tamp/internal/api"
	"github.com/tamp/tamp/pkg/messages"
)

// serveAPI subscribes without a queue group, and only while leading. In a
// group, a frozen planner would swallow its share of the requests for minutes.
func (l *leader) serveAPI(ctx context.Context) (micro.Service, error) {
	served, err := micro.AddService(l.book.Conn(), micro.Config{
		Name: "tamp", Version: "1.0.0", Description: "compacts Pebble and bbolt stores", QueueGroupDisabled: true,
	})
	if err != nil {
		return nil, err
	}
	s := api.Server{Conn: l.book.Conn(), Tracer: l.Tracer, Failures: &l.failures, MaxRequest: messages.MaxMessageSize, Live: l.lease.Held}
	results := &resultPager{leader: l}
	for subject, handler := range map[string]micro.HandlerFunc{
		messages.SubjectCompact: api.Endpoint(ctx, s, l.acceptWritten),
		messages.SubjectGet:     api.Endpoint(ctx, s, l.get),
		messages.SubjectCancel:  api.Endpoint(ctx, s, l.control(messages.EventCancel)),
		messages.SubjectPause:   api.Endpoint(ctx, s, l.control(messages.EventPause)),
		messages.SubjectResume:  api.Endpoint(ctx, s, l.control(messages.EventResume)),
		messages.SubjectList:    api.Endpoint(ctx, s, l.list),
		messages.SubjectBuckets: api.Endpoint(ctx, s, results.page),
		messages.SubjectGrid:    api.Endpoint(ctx, s, results.grid),
		messages.SubjectStatus:  api.Endpoint(ctx, s, l.status),
		messages.SubjectForget:  api.Endpoint(ctx, s, l.forget),
		messages.SubjectFleet:   api.Endpoint(ctx, s, l.fleet),

		messages.SubjectPolicySet:    api.Endpoint(ctx, s, l.setWrittenPolicy),
		messages.SubjectPolicyList:   api.Endpoint(ctx, s, l.listPolicies),
		messages.SubjectPolicyDelete: api.Endpoint(ctx, s, l.deletePolicy),

		messages.SubjectTableCreate:    api.Endpoint(ctx, s, l.createTable),
		messages.SubjectTableList:      api.Endpoint(ctx, s, l.listTables),
		messages.SubjectTableDescribe:  api.Endpoint(ctx, s, l.describeTable),
		messages.SubjectTableDrop:      api.Endpoint(ctx, s, l.dropTable),
		messages.SubjectTablePartition: api.Endpoint(ctx, s, l.addPartition),
	} {
		if err := served.AddEndpoint(strings.ReplaceAll(strings.TrimPrefix(subject, "tamp.api."), ".", "-"), handler, micro.WithEndpointSubject(subject)); err != nil {
			return nil, errors.Join(err, served.Stop())
		}
	}
	return served, nil
}
