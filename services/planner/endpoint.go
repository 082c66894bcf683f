package planner

import (
	"context"
	"errors"
	"strings"

	"github.com/nats-io/nats.go/micro"

	"github.com/tamp/tamp/internal/cluster/endpoint"
	"github.com/tamp/tamp/pkg/messages"
)

// serveAPI subscribes to the subjects of the request API, on which pkg/client sends. Only the
// leading planner subscribes, and it uses no queue group: in a group, a frozen planner would take
// its share of the requests for minutes and answer none.
func (l *leader) serveAPI(ctx context.Context) (micro.Service, error) {
	api, err := micro.AddService(l.clusterState.Conn(), micro.Config{
		Name: "tamp", Version: "1.0.0", Description: "compacts Pebble and bbolt stores", QueueGroupDisabled: true,
	})
	if err != nil {
		return nil, err
	}
	s := endpoint.Server{
		Conn:       l.clusterState.Conn(),
		Tracer:     l.Tracer,
		Failures:   &l.failures,
		MaxRequest: messages.MaxMessageSize,
		Live:       l.lease.Held,
	}
	operations := &operationPager{leader: l}
	results := &resultPager{leader: l}
	for subject, handler := range map[string]micro.HandlerFunc{
		messages.SubjectCompact: endpoint.Endpoint(ctx, s, l.acceptWritten),
		messages.SubjectGet:     endpoint.Endpoint(ctx, s, l.get),
		messages.SubjectCancel:  endpoint.Endpoint(ctx, s, l.control(messages.EventCancel)),
		messages.SubjectPause:   endpoint.Endpoint(ctx, s, l.control(messages.EventPause)),
		messages.SubjectResume:  endpoint.Endpoint(ctx, s, l.control(messages.EventResume)),
		messages.SubjectList:    endpoint.Endpoint(ctx, s, operations.page),
		messages.SubjectBuckets: endpoint.Endpoint(ctx, s, results.page),
		messages.SubjectGrid:    endpoint.Endpoint(ctx, s, results.grid),
		messages.SubjectStatus:  endpoint.Endpoint(ctx, s, l.status),
		messages.SubjectForget:  endpoint.Endpoint(ctx, s, l.forget),
		messages.SubjectFleet:   endpoint.Endpoint(ctx, s, l.fleet),

		messages.SubjectPolicySet:    endpoint.Endpoint(ctx, s, l.setWrittenPolicy),
		messages.SubjectPolicyList:   endpoint.Endpoint(ctx, s, l.listPolicies),
		messages.SubjectPolicyDelete: endpoint.Endpoint(ctx, s, l.deletePolicy),

		messages.SubjectTableCreate:    endpoint.Endpoint(ctx, s, l.createTable),
		messages.SubjectTableList:      endpoint.Endpoint(ctx, s, l.listTables),
		messages.SubjectTableDescribe:  endpoint.Endpoint(ctx, s, l.describeTable),
		messages.SubjectTableDrop:      endpoint.Endpoint(ctx, s, l.dropTable),
		messages.SubjectTablePartition: endpoint.Endpoint(ctx, s, l.addPartition),
		messages.SubjectTableAlter:     endpoint.Endpoint(ctx, s, l.alterTable),

		messages.SubjectTableDropPartition: endpoint.Endpoint(ctx, s, l.dropPartition),
		messages.SubjectTableConsumer:      endpoint.Endpoint(ctx, s, l.addConsumer),
		messages.SubjectTableDropConsumer:  endpoint.Endpoint(ctx, s, l.dropConsumer),
	} {
		if err := api.AddEndpoint(strings.ReplaceAll(strings.TrimPrefix(subject, "tamp.api."), ".", "-"), handler, micro.WithEndpointSubject(subject)); err != nil {
			return nil, errors.Join(err, api.Stop())
		}
	}
	return api, nil
}
