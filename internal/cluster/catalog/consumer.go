package catalog

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// Position is the next row to read of a changelog: in the message of rows that has, or will
// have, a sequence. It never names a cursor, so a message that is missing there has been deleted.
type Position struct {
	Sequence uint64 `json:"sequence"`
	Row      int    `json:"row"`
}

// Text returns a position in a table's changelog as users see it.
func (p Position) Text(id messages.TableID) string {
	return fmt.Sprintf("%s-%d-%d", id, p.Sequence, p.Row)
}

// Selection is the partitions that a reader wants. The zero Selection is all of them.
type Selection struct {
	Partition string `json:"partition,omitempty"`
	Unnamed   bool   `json:"unnamed,omitempty"`
}

// Has reports whether a partition is among them.
func (s Selection) Has(partition string) bool { return s == Selection{} || s.Partition == partition }

// String describes the selection in a message.
func (s Selection) String() string {
	switch {
	case s.Unnamed:
		return "the unnamed partition"
	case s.Partition != "":
		return fmt.Sprintf("partition %q", s.Partition)
	}
	return "all partitions"
}

// Consumer is the stored record of a named reader of a changelog. The planner creates and deletes
// it, and the reader writes its progress.
type Consumer struct {
	Table messages.TableID `json:"table"`
	Name  string           `json:"name"`
	Reads Selection        `json:"reads"`
	// At is zero until the reader has chosen where it starts.
	At Position `json:"at"`
	// Initial is set until the reader has passed every change that its snapshots include.
	Initial *Initial  `json:"initial,omitempty"`
	Updated time.Time `json:"updated"`
	// Writer is different for each reader, so that one can recognise its own write.
	Writer string `json:"writer,omitempty"`

	// Revision is what the next write must expect.
	Revision uint64 `json:"-"`
}

// Initial is a reader's progress through the snapshots with which its changelog starts. The buckets
// are read in order, each in the order of its keys. A reader that is interrupted goes on in a newer
// snapshot, so it notes for each range of keys how many of the bucket's changes that range includes.
type Initial struct {
	// Bucket is the one that is being read, and Key the last key that was read of it.
	Bucket Bucket `json:"bucket"`
	Key    []byte `json:"key,omitempty"`
	// Done is set once all buckets have been read.
	Done bool `json:"done,omitempty"`
	// Included counts those changes for the last range of each bucket, by partition and index.
	Included map[string][]uint64 `json:"included"`
	// Earlier holds the other ranges, in the order in which they were read.
	Earlier []KeyRange `json:"earlier,omitempty"`
	// Unconfirmed holds the pages that a reader began to hand on, and may or may not have finished.
	Unconfirmed []Page `json:"unconfirmed,omitempty"`
	// Joined is the sequence of the changelog stream from which no change is in a snapshot.
	Joined uint64 `json:"joined"`
}

// KeyRange is the keys of a bucket that follow its previous range, up to and including Last.
type KeyRange struct {
	Bucket   Bucket `json:"bucket"`
	Last     []byte `json:"last"`
	Included uint64 `json:"included"`
}

// Page is a KeyRange that starts after a given key.
type Page struct {
	KeyRange
	After []byte `json:"after,omitempty"`
}

// WithUnconfirmed returns the unconfirmed pages, and the current bucket's next page up to the key last.
// Pages with one start are joined, so that a reader which keeps failing there does not add to them.
func (in *Initial) WithUnconfirmed(last []byte, included uint64) []Page {
	next := Page{KeyRange: KeyRange{Bucket: in.Bucket, Last: last, Included: included}, After: in.Key}
	var pages []Page
	for _, page := range in.Unconfirmed {
		if page.Bucket != next.Bucket || !bytes.Equal(page.After, next.After) {
			pages = append(pages, page)
			continue
		}
		next.Included = min(next.Included, page.Included)
		if bytes.Compare(page.Last, next.Last) > 0 {
			next.Last = page.Last
		}
	}
	return append(pages, next)
}

// Include notes that the keys of the current bucket after Key come from a snapshot which includes
// so many changes.
func (in *Initial) Include(changes uint64) {
	b := in.Bucket
	counts := in.Included[b.Partition]
	counts = append(counts, make([]uint64, max(b.Index+1-len(counts), 0))...)
	if len(in.Key) > 0 && counts[b.Index] != changes {
		in.Earlier = append(in.Earlier, KeyRange{Bucket: b, Last: in.Key, Included: counts[b.Index]})
	}
	counts[b.Index] = changes
	in.Included[b.Partition] = counts
}

// IncludedFor returns how many of a bucket's changes were in the snapshot from which a key was read. If
// it was also in an unconfirmed page, that older snapshot counts, or the reader could miss its delete.
func (in *Initial) IncludedFor(b Bucket, key []byte) uint64 {
	for _, page := range in.Unconfirmed {
		if page.Bucket == b && bytes.Compare(key, page.After) > 0 && bytes.Compare(key, page.Last) <= 0 {
			return page.Included
		}
	}
	for _, earlier := range in.Earlier {
		if earlier.Bucket == b && bytes.Compare(key, earlier.Last) <= 0 {
			return earlier.Included
		}
	}
	if counts := in.Included[b.Partition]; b.Index < len(counts) {
		return counts[b.Index]
	}
	return 0
}

func consumerKey(id messages.TableID, token string) string {
	return "consumer." + string(id) + "." + token
}

// Consumer reads a consumer's record. That of a consumer which does not exist has no name.
func (c Catalog) Consumer(ctx context.Context, id messages.TableID, name string) (Consumer, error) {
	key := consumerKey(id, text.Token(name))
	entry, err := c.kv.Get(ctx, key)
	if err != nil {
		return Consumer{}, err
	}
	consumer, err := decode[Consumer](key, entry)
	consumer.Revision = entry.Revision
	return consumer, err
}

// PutConsumer writes a consumer's record if it is still at its Revision, and returns the new one.
func (c Catalog) PutConsumer(ctx context.Context, consumer Consumer) (uint64, error) {
	return put(ctx, c, consumerKey(consumer.Table, text.Token(consumer.Name)), consumer, consumer.Revision)
}

// DeleteConsumer deletes a consumer's record if it is still at its Revision.
func (c Catalog) DeleteConsumer(ctx context.Context, consumer Consumer) error {
	return c.kv.DeleteForGood(ctx, consumerKey(consumer.Table, text.Token(consumer.Name)), consumer.Revision)
}

// NoSuchConsumer is the error for a consumer that does not exist.
func NoSuchConsumer(table messages.TableName, name string) error {
	return store.WithRemedy(store.Errorf(store.CodeNotFound, "table %s has no consumer %q", table, name), store.Remedy{Kind: store.RemedyListConsumers})
}
