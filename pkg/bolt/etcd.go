package bolt

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/maphash"

	"github.com/tamp/tamp/pkg/bolt/internal/page"
)

// EtcdHistory describes the revisions in a file of etcd's. To bbolt they are all live data, so
// no compaction of the file frees the old ones until etcd has been told to drop them.
type EtcdHistory struct {
	// Revision is the newest revision in the file.
	Revision int64
	// Bytes is the size of all revisions, and OldBytes that of those which have been replaced
	// or deleted.
	Bytes, OldBytes int64
}

// EtcdHistory measures the revisions in the file. It returns the zero value, quickly, if the
// file is not etcd's. It takes about 30 bytes of memory for each of etcd's current keys.
func (m *Monitor) EtcdHistory(ctx context.Context) (EtcdHistory, error) {
	reader := etcdReader{seed: maphash.MakeSeed(), current: map[uint64]int64{}}
	err := m.with(ctx, func(_ *source, live *page.Live) error { return live.Walk(ctx, &reader) })
	if errors.Is(err, errNotEtcd) || err == nil && !reader.hasMeta {
		return EtcdHistory{}, nil
	}
	return reader.EtcdHistory, err
}

var errNotEtcd = errors.New("the file is not etcd's")

// etcd keeps its revisions in the bucket "key". Each key there is the revision as eight
// big-endian bytes, an underscore, eight more bytes, and for a deletion a "t". Each value is a
// protocol buffer whose first field is etcd's own key.
const (
	revisionLength = 17
	keyFieldTag    = 0x0a
)

// etcdReader is a page.LiveVisitor that sums up the revisions.
type etcdReader struct {
	EtcdHistory
	hasMeta, inKeys bool
	seed            maphash.Seed
	// current holds the size of the newest revision of each key so far, by the key's hash.
	current map[uint64]int64
}

func (r *etcdReader) Enter(name []byte, _ uint64) (bool, error) {
	if r.inKeys {
		return false, errNotEtcd
	}
	r.hasMeta = r.hasMeta || string(name) == "meta"
	r.inKeys = string(name) == "key"
	return r.inKeys, nil
}

func (r *etcdReader) Leave() error {
	r.inKeys = false
	return nil
}

func (r *etcdReader) Page(page.Usage) {}

func (r *etcdReader) Put(revision, head []byte, length int) error {
	deleted := len(revision) == revisionLength+1 && revision[revisionLength] == 't'
	if len(revision) != revisionLength && !deleted || revision[8] != '_' || len(head) == 0 || head[0] != keyFieldTag {
		return errNotEtcd
	}
	keyLength, n := binary.Uvarint(head[1:])
	if n <= 0 {
		return errNotEtcd
	}
	key := maphash.Bytes(r.seed, head[:1+n+int(min(keyLength, uint64(len(head)-1-n)))])
	size := int64(page.ElementSize + len(revision) + length)
	r.Revision = int64(binary.BigEndian.Uint64(revision))
	r.Bytes += size
	r.OldBytes += r.current[key]
	r.current[key] = size
	if deleted {
		r.OldBytes += size
		delete(r.current, key)
	}
	return nil
}
