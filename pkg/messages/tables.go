package messages

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

// These are the subjects of the catalog, which the leading planner serves.
const (
	SubjectTableCreate    = "tamp.api.table.create"    // CreateTableRequest, answered by Table
	SubjectTableList      = "tamp.api.table.list"      // ListTablesRequest, answered by ListTablesReply
	SubjectTableDescribe  = "tamp.api.table.describe"  // DescribeTableRequest, answered by TableStatus
	SubjectTableDrop      = "tamp.api.table.drop"      // DropTableRequest, answered by Table
	SubjectTablePartition = "tamp.api.table.partition" // Partition, which it creates; answered by itself
	SubjectTableAlter     = "tamp.api.table.alter"     // AlterTableRequest, answered by Table

	SubjectTableDropPartition = "tamp.api.table.drop-partition" // Partition, answered by itself
	SubjectTableConsumer      = "tamp.api.table.consumer"       // ConsumerRequest, which creates it; answered by itself
	SubjectTableDropConsumer  = "tamp.api.table.drop-consumer"  // ConsumerRequest, answered by itself
)

// These are the subjects for rows, which every executor that hosts tables serves.
const (
	SubjectTableWrite  = "tamp.api.table.write"  // WriteRequest, answered by WriteReply
	SubjectTableGet    = "tamp.api.table.get"    // GetRowRequest, answered by GetRowReply; or KeysRequest, by GetRowsReply
	SubjectTableDelete = "tamp.api.table.delete" // KeysRequest, answered by WriteReply
	SubjectTableScan   = "tamp.api.table.scan"   // ScanRequest, answered by ScanReply
	SubjectTableCommit = "tamp.api.table.commit" // CommitRequest, answered by CommitReply
)

// These are the limits of hosted tables.
const (
	// MaxTableBuckets is the most buckets of one partition.
	MaxTableBuckets = 4096
	// MaxPartitionedBuckets is the most buckets of all of a table's partitions.
	MaxPartitionedBuckets = 32_768
	// MaxTables is the most tables of a cluster.
	MaxTables = 1000
	// MaxColumns is the most columns of a table.
	MaxColumns = 1000
	// MaxKeyColumns is the most columns in a table's key.
	MaxKeyColumns = 16
	// MaxConsumers is the most named consumers of a table.
	MaxConsumers = 100
)

// TableName names a hosted table.
type TableName struct {
	Database string `json:"database"`
	Table    string `json:"table"`
}

// String is "database.table".
func (n TableName) String() string { return n.Database + "." + n.Table }

// Validate returns an error if the name is incomplete or invalid.
func (n TableName) Validate() error { return Partition{TableName: n}.Validate() }

// Partition names a part of a table that has buckets of its own. Rows that name no
// partition are in the one whose name is empty.
type Partition struct {
	TableName
	Partition string `json:"partition,omitempty"`
}

// Validate returns an error if the database or table is missing, or a name is invalid.
func (p Partition) Validate() error {
	if p.Database == "" || p.Table == "" {
		return store.Errorf(store.CodeInvalid, "name both a database and a table")
	}
	return Scope{Database: p.Database, Table: p.Table, Partition: p.Partition}.Validate()
}

// CreateTableRequest defines a table. Repeating it returns that table.
type CreateTableRequest struct {
	TableName
	// Buckets is the number of buckets in each partition. It never changes.
	Buckets int               `json:"buckets"`
	Options map[string]string `json:"options,omitempty"`
	// Columns are optional. With them, every row is converted to their types, and Key names
	// the columns that make up its key.
	Key     []string `json:"key,omitempty"`
	Columns []Column `json:"columns,omitempty"`
}

// Column is a declared field of a table's rows. It may be null or absent, unless it is in the key.
type Column struct {
	Name string     `json:"name"`
	Type ColumnType `json:"type"`
}

// ColumnType says which values a column takes.
type ColumnType string

// These are the types of columns.
const (
	TextColumn      ColumnType = "text"
	IntColumn       ColumnType = "int"    // a whole number of 64 bits
	NumberColumn    ColumnType = "number" // an exact decimal
	BoolColumn      ColumnType = "bool"
	TimestampColumn ColumnType = "timestamp" // an instant, stored as RFC 3339 text in UTC
	JSONColumn      ColumnType = "json"
)

// AlterTableRequest changes a table's options and adds columns. Repeating it changes nothing more.
type AlterTableRequest struct {
	TableName
	// Options are set, and the others stay. An empty value returns an option to its default.
	Options map[string]string `json:"options,omitempty"`
	Columns []Column          `json:"columns,omitempty"`
}

// TableID distinguishes a table from earlier tables of the same name.
type TableID string

// TableState says whether a table is being created, ready, or being dropped.
type TableState string

// These are the states of a table.
const (
	TableCreating TableState = "creating"
	TableReady    TableState = "ready"
	TableDropping TableState = "dropping"
)

// Table is an entry of the catalog.
type Table struct {
	CreateTableRequest
	ID      TableID    `json:"id"`
	State   TableState `json:"state"`
	Created time.Time  `json:"created"`
	// Version counts the times that the table has been altered.
	Version int `json:"version,omitempty"`
}

// ListTablesRequest asks for tables, in the order of their names.
type ListTablesRequest struct {
	// From is the Next of the previous page.
	From TableName `json:"from,omitzero"`
}

// ListTablesReply is a page of tables.
type ListTablesReply struct {
	Tables []Table   `json:"tables"`
	Next   TableName `json:"next,omitzero"`
}

// DescribeTableRequest asks for a table and its buckets.
type DescribeTableRequest struct {
	TableName
	// From is the Next of the previous page.
	From int `json:"from,omitempty"`
}

// TableStatus is the present state of a table. Hosted differs between its pages, and only the
// first has Consumers.
type TableStatus struct {
	Table
	// ChangelogStream is the JetStream stream of the changelog, and ChangelogSubject
	// matches its rows.
	ChangelogStream  string `json:"changelog_stream"`
	ChangelogSubject string `json:"changelog_subject"`
	// ChangelogBytes is the size of one replica of that stream, or zero if it is unknown.
	ChangelogBytes int64            `json:"changelog_bytes,omitempty"`
	Hosted         []HostedStatus   `json:"hosted"`
	Consumers      []ConsumerStatus `json:"consumers,omitempty"`
	// Next is 0 on the last page.
	Next int `json:"next,omitempty"`
}

// HostedStatus is one bucket of a table, as of its last snapshot.
type HostedStatus struct {
	Partition string `json:"partition,omitempty"`
	Bucket    int    `json:"bucket"`
	// Leader is empty until an executor hosts the bucket.
	Leader      string    `json:"leader,omitempty"`
	LeaderEpoch uint64    `json:"leader_epoch"`
	Snapshot    int64     `json:"snapshot"`
	Committed   time.Time `json:"committed,omitzero"`
	Files       int       `json:"files"`
	Bytes       int64     `json:"bytes"`
	// Records counts old versions and deletes too.
	Records int64 `json:"records"`
	// Skipped counts the rows that were left out: those that could not be combined with their key's value,
	// and invalid ones that were published straight to the log.
	Skipped     int64  `json:"skipped,omitempty"`
	LastSkipped string `json:"last_skipped,omitempty"`
	// Problem is why the bucket does not serve, or cannot commit.
	Problem string `json:"problem,omitempty"`
	// Version is that of the table's definition under which the bucket works.
	Version int `json:"version,omitempty"`
}

// ConsumerRequest names a consumer of a table's changelog. For a new consumer, Partition or
// Unnamed chooses what it reads, as in a ScanRequest.
type ConsumerRequest struct {
	Partition
	Unnamed  bool   `json:"unnamed,omitempty"`
	Consumer string `json:"consumer"`
}

// Validate returns an error if a name is missing or invalid.
func (r ConsumerRequest) Validate() error {
	if r.Consumer == "" {
		return store.Errorf(store.CodeInvalid, "a consumer needs a name")
	}
	return cmp.Or(r.Partition.Validate(), validateName("consumer", r.Consumer, MaxNameLength))
}

// ConsumerStatus is how far a named consumer has read a table's changelog.
type ConsumerStatus struct {
	Name string `json:"name"`
	// Partition or Unnamed is set if it reads only that partition.
	Partition string `json:"partition,omitempty"`
	Unnamed   bool   `json:"unnamed,omitempty"`
	// Position is empty until it has read the snapshots with which its changelog starts.
	Position string `json:"position,omitempty"`
	// Lag counts the published changes that it has not read, and Oldest is when the first of them
	// was published.
	Lag    int64     `json:"lag"`
	Oldest time.Time `json:"oldest,omitzero"`
	// Lost is set if changes that it has not read were deleted to keep the table's size limit.
	Lost bool `json:"lost,omitempty"`
	// Updated is when it last stored its position.
	Updated time.Time `json:"updated"`
}

// DropTableRequest begins to delete a table and all its rows.
type DropTableRequest struct {
	TableName
	// ID, if set, must be the table's ID. It keeps a newer table of the same name from being
	// dropped.
	ID TableID `json:"id,omitempty"`
}

// Row is one line of a table's input, content or changelog.
type Row struct {
	Kind row.Kind `json:"kind"`
	// Key is text. With columns, it is the values of the key's columns with commas between them,
	// and a write may leave it empty if Value has those.
	Key string `json:"key"`
	// Value is any JSON, and an object if the table has columns or its options name a field.
	// A retract needs none.
	Value     json.RawMessage `json:"value,omitempty"`
	Partition string          `json:"partition,omitempty"`
	// Position, in a changelog, is where to resume after this row. A write ignores it.
	Position string `json:"position,omitempty"`
}

// WriteRequest adds rows to a table. If one is invalid, none is written.
type WriteRequest struct {
	// Partition names the table, and the partition for the rows that name none.
	Partition
	Rows []Row `json:"rows"`
	// ID, if set, makes it safe to repeat the request for a minute.
	ID string `json:"id,omitempty"`
}

// WriteReply says that all rows are in the log.
type WriteReply struct {
	Written int `json:"written"`
}

// GetRowRequest asks for one key's value.
type GetRowRequest struct {
	Partition
	Key string `json:"key"`
}

// GetRowReply answers a GetRowRequest.
type GetRowReply struct {
	Found bool            `json:"found"`
	Value json.RawMessage `json:"value,omitempty"`
}

// KeysRequest names some keys of one partition.
type KeysRequest struct {
	Partition
	Keys []string `json:"keys"`
}

// GetRowsReply has the rows of the keys that were found, in the order of the request.
type GetRowsReply struct {
	Rows []Row `json:"rows"`
}

// ScanRequest asks for rows by partition and key: of one partition, or of all.
type ScanRequest struct {
	Partition
	// Unnamed keeps only the unnamed partition.
	Unnamed bool `json:"unnamed,omitempty"`
	// After is the Next of the previous page.
	After RowKey `json:"after,omitzero"`
	// From is the lowest key, To the key before which the scan ends, and Prefix what each key
	// starts with. They apply within each partition.
	From   string `json:"from,omitempty"`
	To     string `json:"to,omitempty"`
	Prefix string `json:"prefix,omitempty"`
	// Limit is the most rows on the page; 0 means 1,000.
	Limit int `json:"limit,omitempty"`
}

// RowKey is a place in a scan.
type RowKey struct {
	Partition string `json:"partition,omitempty"`
	Key       string `json:"key"`
}

// ScanReply is a page of rows.
type ScanReply struct {
	Rows []Row  `json:"rows"`
	Next RowKey `json:"next,omitzero"`
}

// Round is a compaction that a commit runs first.
type Round string

// These are the rounds. The zero Round is none.
const (
	FullRound  Round = "full"
	MinorRound Round = "minor"
)

// CommitRequest asks for a new snapshot of each bucket: of one partition, or of all.
type CommitRequest struct {
	Partition
	Compact Round `json:"compact,omitempty"`
}

// CommitReply says that the snapshots are confirmed and their changelog is published.
type CommitReply struct {
	Buckets int `json:"buckets"`
}
