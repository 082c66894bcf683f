package blob

import (
	"context"
	"encoding/base64"
	"errors"
	"net/http"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/store"
)

const (
	firstAttemptTimeout = 2 * time.Second
	retryPause          = 100 * time.Millisecond
)

// objectStream is one call's handle on the stream. Its requests can all be repeated.
type objectStream struct {
	js     jetstream.JetStream
	stream jetstream.Stream
	call   *Call
	// chunks and infos start the subjects of contents and of descriptions.
	chunks, infos string
}

func (o objectStore) open(ctx context.Context, c *Call) (objectStream, error) {
	s := objectStream{js: o.js, call: c, chunks: "$O." + o.bucket + ".C.", infos: "$O." + o.bucket + ".M."}
	if unused, found := o.handles.Get().(jetstream.Stream); found {
		s.stream = unused
		return s, nil
	}
	err := s.retry(ctx, func(ctx context.Context) (err error) {
		s.stream, err = o.js.Stream(ctx, "OBJ_"+o.bucket)
		return err
	})
	if err == nil {
		// This makes the handle retry the leader, and never a replica that may be behind.
		s.stream.CachedInfo().Config.AllowDirect = false
	}
	return s, err
}

// retry repeats a request that gets no answer, until the call is given up.
func (s objectStream) retry(ctx context.Context, request func(context.Context) error) error {
	for limit := firstAttemptTimeout; ; {
		attemptCtx, cancel := context.WithTimeout(ctx, limit)
		err := request(attemptCtx)
		cancel()
		api, _ := errors.AsType[*jetstream.APIError](err)
		switch {
		case err == nil:
			s.call.Progress()
			return nil
		case errors.Is(err, context.DeadlineExceeded):
			limit *= 2 // the link may just be slow
		case errors.Is(err, nats.ErrNoResponders), api != nil && api.Code == http.StatusServiceUnavailable:
		default:
			return unavailable(err)
		}
		if err := wait.Sleep(ctx, retryPause); err != nil {
			return err
		}
	}
}

func unavailable(err error) error { return store.Errorf(store.CodeUnavailable, "%w", err) }

// message runs get with retries, and returns nil if there is no such message.
func (s objectStream) message(ctx context.Context, get func(context.Context) (*jetstream.RawStreamMsg, error)) (msg *jetstream.RawStreamMsg, err error) {
	err = s.retry(ctx, func(ctx context.Context) (err error) {
		msg, err = get(ctx)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		return err
	})
	return msg, err
}

// last returns the last message of a subject, or nil.
func (s objectStream) last(ctx context.Context, subject string) (*jetstream.RawStreamMsg, error) {
	return s.message(ctx, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return s.stream.GetLastMsgForSubject(ctx, subject)
	})
}

// next returns the first message that matches pattern after a sequence, or nil.
func (s objectStream) next(ctx context.Context, pattern string, after uint64) (*jetstream.RawStreamMsg, error) {
	return s.message(ctx, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return s.stream.GetMsg(ctx, after+1, jetstream.WithGetMsgSubject(pattern))
	})
}

// count gives the number of messages of each subject that matches.
func (s objectStream) count(ctx context.Context, pattern string) (counts map[string]uint64, err error) {
	err = s.retry(ctx, func(ctx context.Context) error {
		info, err := s.stream.Info(ctx, jetstream.WithSubjectFilter(pattern))
		if err == nil {
			counts = info.State.Subjects
			s.stream.CachedInfo().Config.AllowDirect = false // Info has renewed it
		}
		return err
	})
	return counts, err
}

func (s objectStream) purge(ctx context.Context, subject string, opts ...jetstream.StreamPurgeOpt) error {
	return s.retry(ctx, func(ctx context.Context) error {
		return s.stream.Purge(ctx, append(opts, jetstream.WithPurgeSubject(subject))...)
	})
}

// discard tries once to purge an object's chunks. Tidy removes them if that fails.
func (s objectStream) discard(ctx context.Context, id string) {
	ctx, cancel := context.WithTimeout(ctx, firstAttemptTimeout)
	defer cancel()
	_ = s.stream.Purge(ctx, jetstream.WithPurgeSubject(s.chunks+id))
}

// barrier proves that the leader is current, as a deposed one answers reads for a few
// more seconds. Purging an unused subject needs a quorum, and leaves nothing behind.
func (s objectStream) barrier(ctx context.Context) error { return s.purge(ctx, s.chunks+"barrier") }

func (s objectStream) infoSubject(name string) string {
	return s.infos + base64.URLEncoding.EncodeToString([]byte(name))
}

func (s objectStream) info(ctx context.Context, name string) (jetstream.ObjectInfo, error) {
	msg, err := s.last(ctx, s.infoSubject(name))
	if err != nil {
		return jetstream.ObjectInfo{}, err
	}
	return decodeInfo(msg)
}

// currentInfo reads an object's description after a barrier, so that the answer is not
// stale.
func (s objectStream) currentInfo(ctx context.Context, name string) (jetstream.ObjectInfo, error) {
	if err := s.barrier(ctx); err != nil {
		return jetstream.ObjectInfo{}, err
	}
	return s.info(ctx, name)
}

// allInfos gives the descriptions by subject. It walks the stream, because a paged list
// of subjects skips some when others are deleted meanwhile.
func (s objectStream) allInfos(ctx context.Context) (map[string]*jetstream.RawStreamMsg, error) {
	if err := s.barrier(ctx); err != nil {
		return nil, err
	}
	infos := make(map[string]*jetstream.RawStreamMsg)
	for after := uint64(0); ; {
		msg, err := s.next(ctx, s.infos+">", after)
		if err != nil || msg == nil {
			return infos, err
		}
		infos[msg.Subject] = msg
		after = msg.Sequence
	}
}
