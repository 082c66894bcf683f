// Package advice words the remedies of errors as commands and flags, for the command line and
// the console.
package advice

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// wordings holds a template for each remedy. Most continue the library's message.
var wordings = map[store.RemedyKind]string{
	store.RemedyWait:               "{message}; wait with `tamp watch {subject}{server}`",
	store.RemedyWaitOrCancel:       "{message}; wait with `tamp watch {subject}{server}`, or stop it with `tamp cancel {subject}{server}`",
	store.RemedyResumeOrCancel:     "{message}; let it go on with `tamp resume {subject}{server}`, or stop it with `tamp cancel {subject}{server}`",
	store.RemedyRetry:              "{message}; continue with `tamp compact --retry {subject}{server}`",
	store.RemedySeeStatus:          "{message}; see `tamp status{server}`",
	store.RemedyListPolicies:       "{message}; `tamp policy list{server}` shows them",
	store.RemedyWaitForDrop:        "{message} with `tamp table drop{server}`",
	store.RemedyShareSnapshots:     "{message} with --snapshots",
	RemedyPairLogin:                "--listen-user and --listen-password need each other",
	RemedyChooseLogin:              "give --listen-user or --listen-token, not both",
	RemedyPairCertificate:          "TLS needs both --listen-tlscert and --listen-tlskey",
	RemedyRequireLogin:             "{message}; give --listen-token, --listen-user or --listen-tlsca, or if you mean that, --listen-no-auth",
	RemedyChooseData:               "{message} with --data",
	RemedyChoosePort:               "{message}; give --listen a free port of this machine",
	store.RemedyMoveState:          "{message} (an executor takes it from --data)",
	store.RemedyForget:             "{message} with `tamp forget{server}`",
	store.RemedyListExecutors:      "{message}; `tamp status{server}` lists them",
	store.RemedyListBuckets:        "{message}; `tamp get {subject} --buckets{server}` shows where they are",
	store.RemedyRegisterStore:      "{message} with `tamp serve executor --store ...`",
	store.RemedyNameTable:          "{message}; for a table, give --database {database} --table {table}",
	store.RemedyListExecutorStores: "{message}; `tamp status{server}` lists executors and their tables",
	store.RemedyListStores:         "{message}; `tamp status{server}` lists the tables",
	store.RemedyMatchTier:          "{message}, or give --replicas the count of a tier that it has",
	store.RemedyLowerReplicas:      "{message}, or lower --replicas",
	store.RemedyListKept:           "{message}; `tamp list{server}` shows those kept",
	store.RemedyListOperations:     "{message}; `tamp list{server}` shows them",
	store.RemedyListTables:         "{message}; `tamp table list{server}` shows them",
	store.RemedyStopOwner:          "{message}; `tamp compact` can stop the owner with --stop and --start, have it compact itself with --run, or work on etcd with --etcd",
	store.RemedyStartPlanner:       "{message} with `tamp serve planner` or `tamp serve all`",
	store.RemedySetInboxPrefix:     "{message}, as in --inbox-prefix _INBOX.viewer",
	store.RemedyListPartitions:     "{message}; `tamp table describe{server}` shows them",
	store.RemedyListConsumers:      "{message}; `tamp table describe{server}` shows them",
	store.RemedyDeleteConsumer:     "{message} with `tamp table drop D.T --consumer NAME{server}`",
	store.RemedyNameConsumer:       "{message} with `tamp table changelog D.T --consumer NAME{server}`",
	store.RemedyGiveKey:            "{message} with --key COL[,COL]",
	store.RemedyGiveBuckets:        "{message} with --buckets N",
	store.RemedyGivePartition:      "{message} with `tamp table write D.T --partition NAME{server}`",
	store.RemedyDeclareColumn:      "{message} with --column NAME:TYPE",
	store.RemedyAddColumn:          "{message} with `tamp table alter D.T --column NAME:TYPE{server}`",
	store.RemedyAlterTable:         "{message} with `tamp table alter{server}`",
	store.RemedyMigrateTable:       "{message} with `tamp compact --database D --table T --mode migrate{server}`",
	store.RemedyStartExecutor:      "{message} with `tamp serve executor`",
	store.RemedyShrinkInPlace:      "{message} with `tamp compact PATH --in-place`",
	store.RemedySeeTable:           "{message}; see `tamp table describe{server}` and `tamp status{server}`",
	store.RemedyWriteElsewhere:     "{message}; `tamp compact PATH --output NEW_PATH` writes the compacted store to another disk",
	store.RemedyUseRootReserve:     "{message}; run as root to use the space that ext4 reserves, or write the compacted store to another disk with `tamp compact PATH --output NEW_PATH`",
	store.RemedyChooseOutput:       "{message}; or give --output a path on a disk with more free space",
}

// Adviser words remedies for one reader.
type Adviser struct {
	// Local is set once an operation runs inside this process.
	Local bool
	// ServerArgument gives the flags that take a suggested command to the same cluster.
	ServerArgument func() string
}

// Advise returns a failure's message with its remedy worded as a command or a flag. It ignores
// an unknown remedy.
func (a Adviser) Advise(message string, remedy store.Remedy) string {
	wording, known := wordings[remedy.Kind]
	// A local record ends with this process, so there is nothing to retry by id.
	if !known || a.Local && remedy.Kind == store.RemedyRetry {
		return message
	}
	database, table, _ := strings.Cut(remedy.Subject, ".")
	return strings.NewReplacer(
		"{message}", message,
		"{subject}", remedy.Subject,
		"{server}", a.ServerArgument(),
		"{database}", strconv.Quote(database),
		"{table}", strconv.Quote(table),
	).Replace(wording)
}

// ErrorOf returns err as JSON output shows it, with each remedy worded.
func (a Adviser) ErrorOf(err error) *messages.Error {
	out := messages.ErrorOf(err)
	all, several := errors.AsType[Problems](err)
	if !several {
		out.Message = a.Advise(out.Message, out.Remedy)
		return out
	}
	var advised Problems
	for _, problem := range all {
		advised = append(advised, errors.New(a.Advise(problem.Error(), store.RemedyOf(problem))))
	}
	out.Message = messages.ErrorOf(advised).Message
	out.Remedy = store.RemedyOf(all[0])
	return out
}

// AdvisedOperation returns a copy of op with the remedies of its failures worded.
func (a Adviser) AdvisedOperation(op messages.Operation) messages.Operation {
	op.Errors = slices.Clone(op.Errors)
	op.Recent = a.AdvisedBuckets(op.Recent)
	for i, failure := range op.Errors {
		op.Errors[i].Message = a.Advise(failure.Message, failure.Remedy)
	}
	return op
}

// AdvisedBuckets returns a copy of buckets with the remedies of their failures and refusals worded.
func (a Adviser) AdvisedBuckets(buckets []messages.BucketStatus) []messages.BucketStatus {
	buckets = slices.Clone(buckets)
	for i, bucket := range buckets {
		if bucket.Error != nil {
			buckets[i].Error = a.ErrorOf(bucket.Error)
		}
		if bucket.Estimate != nil {
			estimate := *bucket.Estimate
			estimate.Refusal = a.Advise(estimate.Refusal, estimate.Remedy)
			buckets[i].Estimate = &estimate
		}
	}
	return buckets
}

// Hint returns a command to type next about an operation, for the same cluster.
func (a Adviser) Hint(command string, id messages.OperationID) string {
	return "tamp " + command + " " + string(id) + a.ServerArgument()
}
