package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// saveTimeout bounds the storing of a position once the reader's context has ended.
const saveTimeout = 5 * time.Second

// DropConsumer deletes a named consumer of a table's changelog, which then no longer keeps changes
// for it.
func (c *Client) DropConsumer(ctx context.Context, table messages.TableName, consumer string) error {
	req := messages.ConsumerRequest{Partition: messages.Partition{TableName: table}, Consumer: consumer}
	_, err := call[messages.ConsumerRequest](ctx, c, messages.SubjectTableDropConsumer, req)
	return err
}

// openConsumer creates the reader's consumer if necessary, and takes it over from any other reader.
func (r *changelogReader) openConsumer(ctx context.Context) error {
	req := messages.ConsumerRequest{
		Partition: messages.Partition{TableName: r.name, Partition: r.opts.Partition}, Unnamed: r.opts.Unnamed, Consumer: r.opts.Consumer,
	}
	if _, err := call[messages.ConsumerRequest](ctx, r.client, messages.SubjectTableConsumer, req); err != nil {
		return err
	}
	wanted := r.progress.Reads
	return r.client.retry(ctx, func() (err error) {
		if r.progress, err = r.tableCatalog.Consumer(ctx, r.id, req.Consumer); err != nil {
			return err
		}
		switch stored := r.progress; {
		case stored.Name == "":
			return store.Errorf(store.CodeUnavailable, "consumer %q is not in the catalog", req.Consumer) // The read was stale.
		case stored.Reads != wanted:
			return store.Errorf(store.CodeInvalid, "consumer %q reads %s; ask for the same, or choose another name", req.Consumer, stored.Reads)
		case stored.At.Sequence != 0 && r.opts.After != "":
			return store.WithRemedy(store.Errorf(store.CodeInvalid, "consumer %q has its own position; give none, or first delete the consumer", req.Consumer),
				store.Remedy{Kind: store.RemedyDeleteConsumer})
		}
		r.progress.Writer = rand.Text()
		r.progress.Revision, err = r.tableCatalog.PutConsumer(ctx, r.progress)
		return err
	})
}

// save stores the progress of a named consumer. It does so also if ctx has just ended, because the
// rows would otherwise be repeated after an ordinary stop.
func (r *changelogReader) save(ctx context.Context) error {
	if r.opts.Consumer == "" {
		return nil
	}
	saveCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(saveTimeout, cancel) })()
	r.progress.Updated = time.Now()
	return r.client.retry(saveCtx, func() error {
		revision, err := r.tableCatalog.PutConsumer(saveCtx, r.progress)
		if errors.Is(err, kv.ErrConflict) {
			return r.explainConflict(saveCtx)
		}
		if err == nil {
			r.progress.Revision = revision
		}
		return err
	})
}

// explainConflict finds out who has changed the consumer's record. If that was this reader, whose
// reply was lost, it returns an error that makes the reader write again.
func (r *changelogReader) explainConflict(ctx context.Context) error {
	stored, err := r.tableCatalog.Consumer(ctx, r.id, r.opts.Consumer)
	switch {
	case err != nil:
		return err
	case stored.Name == "":
		return cmp.Or(r.checkNotDropped(ctx), store.Errorf(store.CodeNotFound, "consumer %q has been deleted", r.opts.Consumer))
	case stored.Revision > r.progress.Revision && stored.Writer != r.progress.Writer:
		return store.Errorf(store.CodeInvalid, "another reader has taken over consumer %q; run one reader for each name", r.opts.Consumer)
	}
	r.progress.Revision = max(r.progress.Revision, stored.Revision)
	return kv.ErrConflict
}
