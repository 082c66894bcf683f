package blob

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/pkg/store"
)

// natsStallTimeout outlasts the election that follows a node's death.
const natsStallTimeout = 8 * time.Second

// NATS keeps names in a JetStream object store, whose stream "OBJ_"+bucket is declared
// elsewhere and allows rollups.
//
// Any NATS client can read the objects, but they are not written or read with the client
// library's object store. That one names an object before its chunks are acknowledged,
// keeps thousands of chunks in flight, and waits for ever for one that is missing.
func NATS(js jetstream.JetStream, bucket string) Store {
	return Guarded{Backend: objectStore{js, bucket, new(sync.Pool)}, StallTimeout: natsStallTimeout}
}

// objectStore is the Backend of NATS.
type objectStore struct {
	js     jetstream.JetStream
	bucket string
	// handles keeps the stream handles that no call is using, because opening one takes a request.
	handles *sync.Pool
}

func (o objectStore) String() string { return "NATS object store " + o.bucket }

func (o objectStore) Put(ctx context.Context, c *Call, name string, content *Content) error {
	s, err := o.open(ctx, c)
	if err != nil {
		return err
	}
	defer o.handles.Put(s.stream)
	old, err := s.info(ctx, name)
	if err != nil && !errors.Is(err, ErrAbsent) && !errors.Is(err, store.CodeDamaged) {
		return err
	}
	info := jetstream.ObjectInfo{ObjectMeta: jetstream.ObjectMeta{Name: name}, Bucket: o.bucket, NUID: rand.Text()}
	if err := s.upload(ctx, &info, content); err != nil {
		s.discard(ctx, info.NUID)
		return err
	}
	// From here on the chunks stay, since a write that fails may land all the same.
	if err := s.publishInfo(ctx, info); err != nil {
		return err
	}
	if old.NUID != "" {
		s.discard(ctx, old.NUID)
	}
	return nil
}

func (o objectStore) Get(ctx context.Context, c *Call, name string, w io.Writer) error {
	s, err := o.open(ctx, c)
	if err != nil {
		return err
	}
	defer o.handles.Put(s.stream)
	info, err := s.info(ctx, name)
	if errors.Is(err, ErrAbsent) {
		info, err = s.currentInfo(ctx, name)
	}
	if err != nil {
		return err
	}
	if w == nil {
		return s.checkChunks(ctx, info)
	}
	digest := sha256.New()
	var size, after uint64
	for range info.Chunks {
		chunk, err := s.next(ctx, s.chunks+info.NUID, after)
		if err == nil && chunk == nil {
			chunk, err = s.missingChunk(ctx, info, after)
		}
		if err != nil {
			return err
		}
		size += uint64(len(chunk.Data))
		after = chunk.Sequence
		if size > info.Size {
			break
		}
		if _, err := io.MultiWriter(digest, w).Write(chunk.Data); err != nil {
			return err
		}
	}
	if size != info.Size || jetstream.GetObjectDigestValue(digest) != info.Digest {
		return store.Errorf(store.CodeDamaged, "it does not match its checksum")
	}
	return nil
}

// missingChunk looks again for a chunk that was not found. It tells damage apart from a
// stale answer, and from an object that was deleted or replaced during the read.
func (s objectStream) missingChunk(ctx context.Context, info jetstream.ObjectInfo, after uint64) (*jetstream.RawStreamMsg, error) {
	if err := s.barrier(ctx); err != nil {
		return nil, err
	}
	if chunk, err := s.next(ctx, s.chunks+info.NUID, after); err != nil || chunk != nil {
		return chunk, err
	}
	return nil, s.explainMissingChunk(ctx, info)
}

// checkChunks fails unless the stream has as many chunks as an object's description says. It
// counts again after a barrier, because the first answer may be stale.
func (s objectStream) checkChunks(ctx context.Context, info jetstream.ObjectInfo) error {
	subject := s.chunks + info.NUID
	if counts, err := s.count(ctx, subject); err != nil || counts[subject] >= uint64(info.Chunks) {
		return err
	}
	if err := s.barrier(ctx); err != nil {
		return err
	}
	if counts, err := s.count(ctx, subject); err != nil || counts[subject] >= uint64(info.Chunks) {
		return err
	}
	return s.explainMissingChunk(ctx, info)
}

// explainMissingChunk returns the error for an object that certainly lacks a chunk. That is
// damage, unless the object has been deleted or replaced.
func (s objectStream) explainMissingChunk(ctx context.Context, info jetstream.ObjectInfo) error {
	now, err := s.info(ctx, info.Name)
	switch {
	case err != nil:
		return err
	case now.NUID != info.NUID:
		return store.Errorf(store.CodeUnavailable, "it was stored again meanwhile; try again")
	}
	return store.Errorf(store.CodeDamaged, "a part of it is missing")
}

// Delete removes the name first, so that an interruption leaves only chunks, which Tidy
// removes.
func (o objectStore) Delete(ctx context.Context, c *Call, name string) error {
	s, err := o.open(ctx, c)
	if err != nil {
		return err
	}
	defer o.handles.Put(s.stream)
	info, err := s.info(ctx, name)
	if err != nil && !errors.Is(err, ErrAbsent) && !errors.Is(err, store.CodeDamaged) {
		return err
	}
	if err := s.purge(ctx, s.infoSubject(name)); err != nil || info.NUID == "" {
		return err
	}
	return s.purge(ctx, s.chunks+info.NUID)
}

func (o objectStore) List(ctx context.Context, c *Call) ([]Object, error) {
	s, err := o.open(ctx, c)
	if err != nil {
		return nil, err
	}
	defer o.handles.Put(s.stream)
	infos, err := s.allInfos(ctx)
	if err != nil {
		return nil, err
	}
	var objects []Object
	for subject, msg := range infos {
		// The subject has the name also when the description is damaged.
		name, err := base64.URLEncoding.DecodeString(strings.TrimPrefix(subject, s.infos))
		if _, state := decodeInfo(msg); err == nil && !errors.Is(state, ErrAbsent) {
			objects = append(objects, Object{Name: string(name), Modified: msg.Time})
		}
	}
	return objects, nil
}

func (o objectStore) Tidy(ctx context.Context, c *Call, cutoff time.Time) error {
	s, err := o.open(ctx, c)
	if err != nil {
		return err
	}
	defer o.handles.Put(s.stream)
	// The chunks are listed first, so that an upload which ends in between is seen to have a name.
	orphans, err := s.count(ctx, s.chunks+">")
	if err != nil {
		return err
	}
	infos, err := s.allInfos(ctx)
	if err != nil {
		return err
	}
	for subject, msg := range infos {
		info, err := decodeInfo(msg)
		if errors.Is(err, ErrAbsent) { // Another client's delete has left this description.
			err = s.purge(ctx, subject, jetstream.WithPurgeSequence(msg.Sequence+1))
		}
		if err != nil { // any chunks might be those of a damaged description
			return err
		}
		delete(orphans, s.chunks+info.NUID)
	}
	for subject := range orphans {
		last, err := s.last(ctx, subject)
		if err == nil && last != nil && last.Time.Before(cutoff) {
			err = s.purge(ctx, subject)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// decodeInfo decodes an object's description. It returns ErrAbsent if there is none, or if
// the object was deleted.
func decodeInfo(msg *jetstream.RawStreamMsg) (jetstream.ObjectInfo, error) {
	var info jetstream.ObjectInfo
	if msg == nil {
		return info, ErrAbsent
	}
	// A wildcard for an id would have Delete purge the chunks of every object.
	if json.Unmarshal(msg.Data, &info) != nil || CheckName(info.NUID) != nil {
		return jetstream.ObjectInfo{}, store.Errorf(store.CodeDamaged, "the description at %s is unreadable", msg.Subject)
	}
	if info.Deleted {
		return jetstream.ObjectInfo{}, ErrAbsent
	}
	return info, nil
}
