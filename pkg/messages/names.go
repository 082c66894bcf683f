package messages

import (
	"cmp"
	"strings"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/pkg/store"
)

// These are the limits on the length of names, in bytes.
const (
	MaxNameLength       = 255 // database, table, partition and replica group
	MaxBucketNameLength = 4096
	MaxExecutorLength   = 64
)

// Bucket names one store of an executor. Several executors may each have a
// bucket of the same name, as replicas do.
type Bucket struct {
	Database  string `json:"database"`
	Table     string `json:"table"`
	Partition string `json:"partition,omitempty"`
	// Name tells the buckets of one table or partition apart. For a closed
	// store it is the path.
	Name string `json:"name"`
}

// String is "database.table:name" or "database.table.partition:name".
func (b Bucket) String() string { return b.Scope().String() + ":" + b.Name }

// Scope is the smallest scope that holds the bucket.
func (b Bucket) Scope() Scope {
	return Scope{Database: b.Database, Table: b.Table, Partition: b.Partition}
}

// Compare orders buckets as a plan does. Numbers at the end of names are compared as numbers, so 2
// precedes 10.
func (b Bucket) Compare(other Bucket) int {
	return cmp.Or(
		strings.Compare(b.Database, other.Database),
		strings.Compare(b.Table, other.Table),
		strings.Compare(b.Partition, other.Partition),
		compareNumbered(b.Name, other.Name),
	)
}

func compareNumbered(a, b string) int {
	const digits = "0123456789"
	stemA := strings.TrimRight(a, digits)
	stemB := strings.TrimRight(b, digits)
	return cmp.Or(strings.Compare(stemA, stemB), cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}

// Validate returns an error if one of the bucket's names is missing or invalid.
func (b Bucket) Validate() error {
	if b.Database == "" || b.Table == "" || b.Name == "" {
		return store.Errorf(store.CodeInvalid, "a bucket needs a database, a table and a name; got %q", b.String())
	}
	if len(b.Name) > MaxBucketNameLength {
		return store.Errorf(store.CodeInvalid, "a bucket's name has %d bytes; use at most %d", len(b.Name), MaxBucketNameLength)
	}
	return b.Scope().Validate()
}

// ValidateExecutor returns an error if name is not a valid name for an executor.
func ValidateExecutor(name string) error {
	if name == "" {
		return store.Errorf(store.CodeInvalid, "an executor needs a name that no other executor has")
	}
	return validateName("executor", name, MaxExecutorLength)
}

// ValidateGroup returns an error if name is not a valid name for a replica group.
func ValidateGroup(name string) error {
	if name == "" {
		return store.Errorf(store.CodeInvalid, "a replica group needs a name")
	}
	return validateName("replica group", name, MaxNameLength)
}

func validateName(kind, name string, limit int) error {
	switch {
	case len(name) > limit:
		return store.Errorf(store.CodeInvalid, "the %s name has %d bytes; use at most %d", kind, len(name), limit)
	case name == "*" || name == ">":
		return store.Errorf(store.CodeInvalid, "%s %q is a wildcard; give an exact name, or a wider scope", kind, name)
	case !text.IsPrintable(name):
		return store.Errorf(store.CodeInvalid, "%s %q has a character that cannot be shown; use printable UTF-8", kind, name)
	}
	return nil
}

// Scope selects buckets: the whole cluster, or a database, a table of it, or a
// partition of that.
type Scope struct {
	Cluster   bool   `json:"cluster,omitempty"`
	Database  string `json:"database,omitempty"`
	Table     string `json:"table,omitempty"`
	Partition string `json:"partition,omitempty"`
}

// Validate refuses an empty, contradictory or wildcard scope.
func (s Scope) Validate() error {
	switch {
	case s == Scope{}:
		return store.Errorf(store.CodeInvalid, "the scope is empty; name a database, or ask for the cluster")
	case s.Cluster && s != Scope{Cluster: true}:
		return store.Errorf(store.CodeInvalid, "the scope is both the cluster and a part of it; choose one")
	case s.Partition != "" && s.Table == "":
		return store.Errorf(store.CodeInvalid, "the scope has a partition but no table; name its table")
	case s.Table != "" && s.Database == "":
		return store.Errorf(store.CodeInvalid, "the scope has a table but no database; name its database")
	}
	return cmp.Or(
		validateName("database", s.Database, MaxNameLength),
		validateName("table", s.Table, MaxNameLength),
		validateName("partition", s.Partition, MaxNameLength),
	)
}

// Contains reports whether all of inner lies within s.
func (s Scope) Contains(inner Scope) bool {
	return s.Cluster || s.Database == inner.Database &&
		(s.Table == "" || s.Table == inner.Table) &&
		(s.Partition == "" || s.Partition == inner.Partition)
}

// String is "cluster", or the names joined by dots.
func (s Scope) String() string {
	switch {
	case s.Cluster:
		return "cluster"
	case s.Partition != "":
		return s.Database + "." + s.Table + "." + s.Partition
	case s.Table != "":
		return s.Database + "." + s.Table
	}
	return s.Database
}
