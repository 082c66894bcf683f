package tableopts

import "github.com/tamp/tamp/pkg/store"

// spelledDifferently returns an error that gives tamp's spelling of an option of Paimon's or
// Fluss's, or nil if name is no such option.
func spelledDifferently(name string) error {
	elsewhere := func(advice string, remedy store.RemedyKind) error {
		return store.WithRemedy(invalid("%s is not an option here; %s", name, advice), store.Remedy{Kind: remedy})
	}
	renamed := func(own string) error { return invalid("option %s is called %s here", name, own) }
	switch name {
	case "primary-key", "primary.key", "bucket-key", "bucket.key":
		return elsewhere("name the columns of the key, which also chooses a row's bucket,", store.RemedyGiveKey)
	case "bucket", "buckets", "bucket.num":
		return elsewhere("a table gets its number of buckets for good when you create it", store.RemedyGiveBuckets)
	case "partition", "partition-keys", "table.auto-partition.enabled":
		return elsewhere("a write creates its partition, so name one", store.RemedyGivePartition)
	case "consumer-id":
		return elsewhere("name a consumer when you read", store.RemedyNameConsumer)
	case "file.compression", "file.block-size":
		return elsewhere("migrate the table to another layout", store.RemedyMigrateTable)
	case "file.format", "table.kv.format", "table.log.format":
		return invalid("%s is not an option here; a table has one stored format, and a scan exports others", name)
	case "scan.mode", "scan.startup.mode":
		return invalid("%s is not an option here; each reader of the changelog says where it starts", name)
	case "table.merge-engine":
		return renamed("merge-engine")
	case "table.merge-engine.versioned.ver-column":
		return renamed("sequence.field")
	case "table.delete.behavior", "first-row.ignore-delete", "deduplicate.ignore-delete", "partial-update.ignore-delete":
		return renamed("ignore-delete")
	case "table.log.ttl", "log.retention", "snapshot.time-retained":
		return renamed("changelog.time-retained")
	case "kv.snapshot.interval":
		return renamed("commit.interval")
	}
	return nil
}
