package store

import "errors"

// Remedy is the way out of a failure, as data, so that each program can word it
// for its own users. It travels wherever a Code does. The zero value is no remedy.
type Remedy struct {
	Kind RemedyKind `json:"kind"`
	// Subject is what the remedy acts on, for the kinds that name one.
	Subject string `json:"subject,omitempty"`
}

// RemedyKind says what to do. Later versions may add kinds, so ignore an unknown one.
type RemedyKind string

// The kinds of remedy.
const (
	RemedyWait               RemedyKind = "wait"                 // wait for the operation in Subject, which is stopping
	RemedyWaitOrCancel       RemedyKind = "wait_or_cancel"       // wait for the operation in Subject, or cancel it
	RemedyResumeOrCancel     RemedyKind = "resume_or_cancel"     // resume the operation in Subject, or cancel it
	RemedyRetry              RemedyKind = "retry"                // retry the operation in Subject
	RemedySeeStatus          RemedyKind = "see_status"           // look at the cluster's status
	RemedyListPolicies       RemedyKind = "list_policies"        // list the policies
	RemedyWaitForDrop        RemedyKind = "wait_for_drop"        // drop the table again, which waits for the end
	RemedyShareSnapshots     RemedyKind = "share_snapshots"      // give all executors the same snapshot store
	RemedyMoveState          RemedyKind = "move_state"           // keep the record of a stopped service in another directory
	RemedyForget             RemedyKind = "forget"               // forget an executor that is gone
	RemedyListExecutors      RemedyKind = "list_executors"       // list the executors
	RemedyListBuckets        RemedyKind = "list_buckets"         // list the buckets of the operation in Subject
	RemedyRegisterStore      RemedyKind = "register_store"       // start an executor that has a store
	RemedyNameTable          RemedyKind = "name_table"           // give the database and the table in Subject, "database.table", apart
	RemedyListExecutorStores RemedyKind = "list_executor_stores" // list the executors and their stores
	RemedyListStores         RemedyKind = "list_stores"          // list the registered stores
	RemedyMatchTier          RemedyKind = "match_tier"           // ask for as many replicas as a tier of the account has
	RemedyLowerReplicas      RemedyKind = "lower_replicas"       // ask for fewer replicas
	RemedyListKept           RemedyKind = "list_kept"            // list the operations whose records have not expired
	RemedyListOperations     RemedyKind = "list_operations"      // list the operations
	RemedyListTables         RemedyKind = "list_tables"          // list the hosted tables
	RemedyStopOwner          RemedyKind = "stop_owner"           // stop the process that has the store open
	RemedyStartPlanner       RemedyKind = "start_planner"        // start a planner
	RemedySetInboxPrefix     RemedyKind = "set_inbox_prefix"     // connect with the inbox prefix of the user's role
	RemedyListPartitions     RemedyKind = "list_partitions"      // list the table's partitions
	RemedyListConsumers      RemedyKind = "list_consumers"       // list the table's consumers
	RemedyDeleteConsumer     RemedyKind = "delete_consumer"      // delete the consumer, so that it starts again from the snapshots
	RemedyNameConsumer       RemedyKind = "name_consumer"        // name the consumer when reading the changelog
	RemedyGiveKey            RemedyKind = "give_key"             // name the columns of the table's key
	RemedyGiveBuckets        RemedyKind = "give_buckets"         // give the table's number of buckets
	RemedyGivePartition      RemedyKind = "give_partition"       // name a partition when writing
	RemedyDeclareColumn      RemedyKind = "declare_column"       // declare the column when creating the table
	RemedyAddColumn          RemedyKind = "add_column"           // add the column to the table
	RemedyAlterTable         RemedyKind = "alter_table"          // alter the table
	RemedyMigrateTable       RemedyKind = "migrate_table"        // migrate the table to another layout
	RemedyStartExecutor      RemedyKind = "start_executor"       // start an executor that hosts tables
	RemedyShrinkInPlace      RemedyKind = "shrink_in_place"      // ask for the file to be shrunk in place
	RemedySeeTable           RemedyKind = "see_table"            // look at the table's buckets and the cluster's status
	RemedyWriteElsewhere     RemedyKind = "write_elsewhere"      // write the compacted store to another disk
	RemedyUseRootReserve     RemedyKind = "use_root_reserve"     // run as root, who has enough reserved space, or write to another disk
	RemedyChooseOutput       RemedyKind = "choose_output"        // put the output on a disk with more free space
)

type remedyError struct {
	cause  error
	remedy Remedy
}

func (e *remedyError) Error() string { return e.cause.Error() }
func (e *remedyError) Unwrap() error { return e.cause }

// WithRemedy attaches a remedy to err, and leaves its text and its Code as they are.
// It returns err itself if that is nil or the remedy has no kind.
func WithRemedy(err error, remedy Remedy) error {
	if err == nil || remedy.Kind == "" {
		return err
	}
	return &remedyError{cause: err, remedy: remedy}
}

// RemedyOf is the outermost remedy of err, or the zero value if it has none.
func RemedyOf(err error) Remedy {
	if found, ok := errors.AsType[*remedyError](err); ok {
		return found.remedy
	}
	return Remedy{}
}
