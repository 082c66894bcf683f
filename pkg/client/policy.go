package client

import (
	"context"
	"iter"

	"github.com/tamp/tamp/pkg/messages"
)

// SetPolicy creates or replaces a policy. Its history stays.
func (c *Client) SetPolicy(ctx context.Context, policy messages.Policy) (messages.PolicyStatus, error) {
	return call[messages.PolicyStatus](ctx, c, messages.SubjectPolicySet, policy)
}

// DeletePolicy removes a policy. An operation that it has started goes on.
func (c *Client) DeletePolicy(ctx context.Context, name string) error {
	_, err := call[messages.PolicyRequest](ctx, c, messages.SubjectPolicyDelete, messages.PolicyRequest{Name: name})
	return err
}

// Policies returns the policies, in the order of their names. An error ends the sequence.
func (c *Client) Policies(ctx context.Context) iter.Seq2[messages.PolicyStatus, error] {
	return paged(func(from string) ([]messages.PolicyStatus, string, error) {
		reply, err := call[messages.ListPoliciesReply](ctx, c, messages.SubjectPolicyList, messages.ListPoliciesRequest{From: from})
		return reply.Policies, reply.Next, err
	})
}
