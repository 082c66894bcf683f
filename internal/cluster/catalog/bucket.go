// Package catalog holds what the planner, the table hosts and the client must agree on
// about hosted tables: names, streams, stored records and message formats.
//
// The catalog itself is a KV bucket with these keys:
//
//	TAMP_TABLES  table.<database>.<table>             the definition
//	             partition.<id>.<partition>           whether a partition exists
//	             consumer.<id>.<name>                 a named consumer's position
//	             bucket.<id>.<partition>.<n>          a bucket's leader and snapshots
//	             host.<executor>                      the snapshot stores that it reads
//	             proof                                written to show that a read was current
package catalog

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/pkg/messages"
)

// formatVersion is that of every record, batch and message of this package, except for
// the record of a table with columns.
const formatVersion = 1

// Bucket names one bucket of one table.
type Bucket struct {
	Table     messages.TableID `json:"table"`
	Partition string           `json:"partition"`
	Index     int              `json:"index"`
}

// IndexOf is the bucket of a key. Stored rows depend on it, so it never changes.
func IndexOf(key []byte, buckets int) int { return int(crc32.ChecksumIEEE(key) % uint32(buckets)) }

// Buckets lists the buckets of some of a table's partitions.
func Buckets(table messages.Table, partitions ...string) []Bucket {
	all := make([]Bucket, 0, len(partitions)*table.Buckets)
	for _, partition := range partitions {
		for index := range table.Buckets {
			all = append(all, Bucket{table.ID, partition, index})
		}
	}
	return all
}

// Compare orders by table, partition and index.
func (b Bucket) Compare(other Bucket) int {
	return cmp.Or(cmp.Compare(b.Table, other.Table), cmp.Compare(b.Partition, other.Partition), cmp.Compare(b.Index, other.Index))
}

// Named is the bucket as an operation knows it.
func (b Bucket) Named(table messages.TableName) messages.Bucket {
	return messages.Bucket{Database: table.Database, Table: table.Table, Partition: b.Partition, Name: strconv.Itoa(b.Index)}
}

// FromNamed is the reverse of Named.
func FromNamed(table messages.TableID, named messages.Bucket) Bucket {
	index, _ := strconv.Atoi(named.Name)
	return Bucket{table, named.Partition, index}
}

// Directory is the bucket's name on a disk or in a snapshot store, where a
// partition's own might be too long, or differ from another only in case.
func (b Bucket) Directory() string {
	return fmt.Sprintf("%s-%.10x-%d", b.Table, sha256.Sum256([]byte(b.Partition)), b.Index)
}

func (b Bucket) subject(root, kind string) string {
	return root + string(b.Table) + kind + text.Token(b.Partition) + "." + strconv.Itoa(b.Index)
}

// LogSubject takes the bucket's batches.
func (b Bucket) LogSubject() string { return b.subject("tamp.log.", ".rows.") }

// BarrierSubject takes its leader's barriers, in order with the batches.
func (b Bucket) BarrierSubject() string { return b.subject("tamp.log.", ".barrier.") }

// LogFilter matches both LogSubject and BarrierSubject. A consumer with two filters would
// make the server walk all of the stream's subjects for each message.
func (b Bucket) LogFilter() string { return b.subject("tamp.log.", ".*.") }

// ChangelogSubject takes the bucket's changelog.
func (b Bucket) ChangelogSubject() string { return b.subject("tamp.changelog.", ".rows.") }

// CursorSubject holds the number of the bucket's rows that have been published.
func (b Bucket) CursorSubject() string { return b.subject("tamp.changelog.", ".cursor.") }

// LeaderSubject is where the bucket's leader answers a Query.
func (b Bucket) LeaderSubject() string { return b.subject("tamp.bucket.", ".") }

// PingSubject is where a table host answers the planner while it holds its lease under an epoch.
// It lies among the subjects of surveys, so that the roles of earlier releases allow it. No
// executor's name gives this token, because "ho" is not a hexadecimal number.
func PingSubject(lease uint64) string { return "tamp.survey.=host-" + strconv.FormatUint(lease, 10) }

// BucketOfChangelog is the reverse of ChangelogSubject.
func BucketOfChangelog(subject string) (b Bucket, ok bool) {
	tokens := strings.Split(subject, ".")
	if len(tokens) != 6 {
		return b, false
	}
	index, err := strconv.ParseUint(tokens[5], 10, 16)
	return Bucket{messages.TableID(tokens[2]), text.FromToken(tokens[4]), int(index)}, err == nil
}

// AllChangelog matches the changelog of all of a table's buckets.
func AllChangelog(id messages.TableID) string { return "tamp.changelog." + string(id) + ".rows.>" }

// AllCursors matches the cursors of all of a table's buckets.
func AllCursors(id messages.TableID) string { return "tamp.changelog." + string(id) + ".cursor.>" }
