// Package tableopts reads the options of a primary-key table, which have Apache
// Paimon's names and defaults, and checks rows against them.
package tableopts

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/format/scalar"
	"github.com/tamp/tamp/pkg/store"
)

// Engine decides which of a key's records is its value.
type Engine string

// The merge engines.
const (
	Deduplicate   Engine = "deduplicate"
	FirstRow      Engine = "first-row"
	PartialUpdate Engine = "partial-update"
	Aggregation   Engine = "aggregation"
)

// Producer decides when a changelog is written.
type Producer string

// The changelog producers.
const (
	None           Producer = "none"
	Input          Producer = "input"
	Lookup         Producer = "lookup"
	FullCompaction Producer = "full-compaction"
)

// Options are the effective values, with every default filled in. A setting that
// has no default is zero while unset.
type Options struct {
	Trigger, StopTrigger, Levels    int64
	MaxSizeAmplification, SizeRatio int64
	TotalSizeThreshold              int64
	// IncrementalSizeThreshold is the largest int64 while unset.
	IncrementalSizeThreshold int64
	OptimizationInterval     time.Duration
	ForceUpLevel0            bool
	ForceRewriteAllFiles     bool
	ForceCompactOnCommit     bool
	WriteOnly                bool

	BufferSize, TargetFileSize int64
	SmallFileRatio             float64

	ForceLookup, LookupWait      bool
	Gentle                       bool
	GentleInterval               int64
	DeletionVectors, MergeOnRead bool

	Engine                           Engine
	SequenceFields                   []string
	Descending                       bool
	IgnoreDelete, IgnoreUpdateBefore bool
	ExpireAfter                      time.Duration
	TimeField                        string
	TimeUnit                         scalar.TimeUnit
	Combining                        Combining
	// MaxCombinedSize is no option. The tree sets it from its Config, and the catalog for a hosted table.
	MaxCombinedSize int

	Producer                                    Producer
	DeltaCommits                                int64
	RowDeduplicate                              bool
	RowDeduplicateIgnores                       []string
	ChangelogNoDeletes, ChangelogNoUpdateBefore bool
}

// settings binds each option's name to the field that it sets.
func (o *Options) settings() map[string]func(string) error {
	return map[string]func(string) error{
		"num-sorted-run.compaction-trigger":         count(&o.Trigger, 1),
		"num-sorted-run.stop-trigger":               count(&o.StopTrigger, 1),
		"num-levels":                                count(&o.Levels, 2),
		"compaction.max-size-amplification-percent": count(&o.MaxSizeAmplification, 0),
		"compaction.size-ratio":                     count(&o.SizeRatio, 0),
		"compaction.total-size-threshold":           size(&o.TotalSizeThreshold),
		"compaction.incremental-size-threshold":     size(&o.IncrementalSizeThreshold),
		"compaction.optimization-interval":          duration(&o.OptimizationInterval),
		"compaction.force-up-level-0":               flag(&o.ForceUpLevel0),
		"compaction.force-rewrite-all-files":        flag(&o.ForceRewriteAllFiles),
		"compaction.small-file-ratio":               share(&o.SmallFileRatio),
		"commit.force-compact":                      flag(&o.ForceCompactOnCommit),
		"write-only":                                flag(&o.WriteOnly),
		"write-buffer-size":                         size(&o.BufferSize),
		"target-file-size":                          size(&o.TargetFileSize),

		"force-lookup":                   flag(&o.ForceLookup),
		"lookup-wait":                    flag(&o.LookupWait),
		"lookup-compact":                 either(&o.Gentle, "radical", "gentle"),
		"lookup-compact.max-interval":    count(&o.GentleInterval, 1),
		"deletion-vectors.enabled":       flag(&o.DeletionVectors),
		"deletion-vectors.merge-on-read": flag(&o.MergeOnRead),

		"merge-engine":              choice(&o.Engine, Deduplicate, FirstRow, PartialUpdate, Aggregation),
		"sequence.field":            names(&o.SequenceFields),
		"sequence.field.sort-order": either(&o.Descending, "ascending", "descending"),
		"ignore-delete":             flag(&o.IgnoreDelete),
		"ignore-update-before":      flag(&o.IgnoreUpdateBefore),
		"record-level.expire-time":  duration(&o.ExpireAfter),
		"record-level.time-field":   func(value string) error { o.TimeField = value; return nil },
		"record-level.time-unit":    choice(&o.TimeUnit, scalar.TimeUnits...),

		defaultFunction:                                  function(&o.Combining.Default.Function),
		"aggregation.remove-record-on-delete":            flag(&o.Combining.removeOnDeleteAggregation),
		"partial-update.remove-record-on-delete":         flag(&o.Combining.removeOnDeletePartial),
		"partial-update.remove-record-on-sequence-group": names(&o.Combining.removeOnGroups),

		"changelog-producer":                               choice(&o.Producer, None, Input, Lookup, FullCompaction),
		"changelog-producer.row-deduplicate":               flag(&o.RowDeduplicate),
		"changelog-producer.row-deduplicate-ignore-fields": names(&o.RowDeduplicateIgnores),
		"changelog-producer.ignore-update-before":          flag(&o.ChangelogNoUpdateBefore),
		"changelog-producer.ignore-delete":                 flag(&o.ChangelogNoDeletes),
		"full-compaction.delta-commits":                    count(&o.DeltaCommits, 1),
	}
}

// Parse reads options, and refuses those that no table can have.
func Parse(given map[string]string) (Options, error) {
	o, err := Resolve(given)
	if err != nil {
		return o, err
	}
	return o, o.validate()
}

// Resolve reads each option and fills in the defaults. Unlike Parse, it does not check the
// options against each other.
func Resolve(given map[string]string) (Options, error) {
	o := Options{
		Trigger: 5, MaxSizeAmplification: 200, SizeRatio: 1, IncrementalSizeThreshold: math.MaxInt64,
		BufferSize: 256 << 20, TargetFileSize: 128 << 20, SmallFileRatio: 0.7,
		LookupWait: true, Engine: Deduplicate, Producer: None,
	}
	settings := o.settings()
	seen := map[string]bool{}
	for _, givenName := range slices.Sorted(maps.Keys(given)) {
		name, value := Canonical(givenName, given[givenName])
		set := settings[name]
		if set == nil {
			set = o.Combining.fieldSetting(name)
		}
		switch {
		case set == nil:
			return o, unknownOption(name, slices.Sorted(maps.Keys(settings)))
		case seen[name]:
			return o, invalid("option %s is given twice", name)
		case len(given[givenName]) > maxValueLength:
			return o, invalid("option %s is longer than %d bytes", name, maxValueLength)
		}
		seen[name] = true
		if err := set(value); err != nil {
			return o, invalid("option %s is %.60q; %w", name, given[givenName], err)
		}
	}
	o.StopTrigger = max(o.Trigger, cmp.Or(o.StopTrigger, min(o.Trigger+3, math.MaxInt32)))
	o.GentleInterval = max(o.Trigger, cmp.Or(o.GentleInterval, min(2*o.Trigger, math.MaxInt32)))
	o.Levels = cmp.Or(o.Levels, min(o.Trigger+1, math.MaxInt32))
	o.resolveRules()
	o.ignoreInnerFields()
	if o.Producer == FullCompaction {
		o.DeltaCommits = cmp.Or(o.DeltaCommits, 1)
	}
	return o, nil
}

// unknownOption returns the error for a name that is not an option. It names the missing
// feature for an option of Paimon's that tamp lacks, and otherwise suggests the nearest
// known name.
func unknownOption(name string, known []string) error {
	if err := spelledDifferently(name); err != nil {
		return err
	}
	for prefix, feature := range map[string]string{
		"compaction.offpeak": "off-peak hours", "streaming-read-overwrite": "overwriting a table",
	} {
		if strings.HasPrefix(name, prefix) {
			return invalid("option %.80q is for %s, which tamp does not have; leave it out", name, feature)
		}
	}
	if field, _, ok := splitFieldOption(name); ok {
		for _, suffix := range []string{functionSuffix, retractSuffix, delimiterSuffix, groupSuffix} {
			known = append(known, fieldsPrefix+field+"."+suffix)
		}
	}
	return invalid("unknown option %.80q; the nearest is %s", name, text.Nearest(name, known))
}

func invalid(format string, args ...any) error {
	return store.Errorf(store.CodeInvalid, format, args...)
}

// LookupMode is true when a compaction of level 0 looks each key up in the deeper levels.
func (o *Options) LookupMode() bool {
	return o.Producer == Lookup || o.DeletionVectors || o.Engine == FirstRow || o.ForceLookup
}

// CommitWaitsForLookup is true when a commit waits for level 0 to be compacted.
func (o *Options) CommitWaitsForLookup() bool { return o.LookupMode() && o.LookupWait }

// BatchReadSkipsLevel0 is true when the levels from 1 on can be read without merging.
func (o *Options) BatchReadSkipsLevel0() bool {
	return o.Engine == FirstRow || o.DeletionVectors && !o.MergeOnRead
}

// MinFileSize is the size below which a compaction merges a file with its neighbours.
func (o *Options) MinFileSize() int64 { return int64(float64(o.TargetFileSize) * o.SmallFileRatio) }

// NewestWins is true when a key's last write is its value, whatever came before.
func (o *Options) NewestWins() bool { return o.Engine == Deduplicate && len(o.SequenceFields) == 0 }
