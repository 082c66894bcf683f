package mergetree

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/levels"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/merge"
	"github.com/tamp/tamp/pkg/row"
)

// TestVectors compares the deciding functions with answers that Apache Paimon gave.
func TestVectors(t *testing.T) {
	if os.Getenv("TAMP_VECTORS") == "" {
		t.Skip("set TAMP_VECTORS to the directory of the vectors")
	}
	eachVector(t, "pick", checkPick)
	eachVector(t, "partition", checkPartition)
	eachVector(t, "task", checkTask)
	eachVector(t, "changelog", checkFullChangelog)
	eachVector(t, "lookup", checkLookup)
	eachVector(t, "upgrade", checkUpgrade)
	eachVector(t, "levels", checkLevels)
	eachVector(t, "options", checkOptions)
	eachVector(t, "aggregate", checkCombining)
	eachVector(t, "partial", checkCombining)
}

func eachVector[V any](t *testing.T, name string, check func(*testing.T, V)) {
	t.Run(name, func(t *testing.T) {
		data, err := os.ReadFile(filepath.Join(os.Getenv("TAMP_VECTORS"), name+".jsonl"))
		if err != nil || len(data) == 0 {
			t.Fatalf("no vectors: %v", err)
		}
		for line := range bytes.Lines(bytes.TrimSpace(data)) {
			var vector V
			var named struct{ ID string }
			for _, err := range []error{json.Unmarshal(line, &vector), json.Unmarshal(line, &named)} {
				if err != nil {
					t.Fatal(err)
				}
			}
			t.Run(named.ID, func(t *testing.T) { check(t, vector) })
		}
	})
}

// wantJSON compares a value with an answer, as JSON.
func wantJSON[T any](t *testing.T, got T, answer json.RawMessage) {
	t.Helper()
	encoded, err := json.Marshal(got)
	var left, right any
	if err != nil || json.Unmarshal(encoded, &left) != nil || json.Unmarshal(answer, &right) != nil || !reflect.DeepEqual(left, right) {
		t.Errorf("\n got %s\nwant %s", encoded, answer)
	}
}

type object = map[string]any

func resolved(t *testing.T, given map[string]string) *tableopts.Options {
	o, err := tableopts.Resolve(given)
	if err != nil {
		t.Fatal(err)
	}
	return &o
}

type strategyVector struct {
	Strategy string
	Options  struct {
		Amplification int64  `json:"max_size_amp_percent"`
		Ratio         int64  `json:"size_ratio"`
		Trigger       int64  `json:"trigger"`
		Interval      int64  `json:"max_interval"`
		Total         int64  `json:"total_size_threshold"`
		Incremental   *int64 `json:"incremental_size_threshold"`
		RewriteAll    bool   `json:"force_rewrite_all_files"`
	}
	Levels int `json:"num_levels"`
}

func (v strategyVector) options(t *testing.T) *tableopts.Options {
	o := resolved(t, nil)
	given := v.Options
	o.MaxSizeAmplification = given.Amplification
	o.SizeRatio = given.Ratio
	o.Trigger = given.Trigger
	o.TotalSizeThreshold = given.Total
	o.ForceUpLevel0 = v.Strategy == "force_up_level0"
	o.ForceRewriteAllFiles = given.RewriteAll
	if given.Incremental != nil {
		o.IncrementalSizeThreshold = *given.Incremental
	}
	if v.Strategy == "gentle" {
		o.ForceLookup = true
		o.Gentle = true
		o.GentleInterval = given.Interval
	}
	return o
}

func checkPick(t *testing.T, v struct {
	strategyVector
	Calls []struct {
		Runs   []fileVector
		Expect json.RawMessage
	}
}) {
	strategy := levels.Strategy{Options: v.options(t)}
	for _, call := range v.Calls {
		l := levels.Levels{Top: v.Levels - 1}
		for _, f := range files(call.Runs) {
			l.Runs = append(l.Runs, levels.Run{f})
		}
		var pick levels.Pick
		got := object{}
		if v.Strategy == "full" {
			pick = levels.RulesAt(strategy.Options, time.Now()).Full(l)
			got["per_file_rewrite"] = pick.PerFile
		} else {
			pick = strategy.Pick(l, time.Now())
		}
		got["output_level"] = pick.Output
		got["run_count"] = pick.Runs
		if pick.Runs == 0 {
			got = nil
		}
		wantJSON(t, got, call.Expect)
	}
}

type fileVector struct {
	Name        string
	Level       int
	Size        int64
	Created     int64
	MinKey      int64  `json:"min_key"`
	MaxKey      int64  `json:"max_key"`
	MinSequence uint64 `json:"min_sequence"`
	MaxSequence uint64 `json:"max_sequence"`
	DeleteRows  *int64 `json:"delete_rows"`
	Expired     bool   `json:"has_expired_rows"`
	Vector      bool   `json:"has_deletion_vector"`
}

func files(vectors []fileVector) (all []*levels.File) {
	key := func(n int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)^1<<63) }
	for _, v := range vectors {
		f := &levels.File{
			Name: v.Name, Level: v.Level, Size: v.Size, Created: v.Created, MinKey: key(v.MinKey), MaxKey: key(v.MaxKey),
			MinSequence: v.MinSequence, MaxSequence: v.MaxSequence, DeleteRows: -1, MinTime: levels.NoTime,
		}
		if v.DeleteRows != nil {
			f.DeleteRows = *v.DeleteRows
		}
		if v.Expired {
			f.MinTime = 0
		}
		if v.Vector {
			f.Deleted = []byte{1}
		}
		all = append(all, f)
	}
	return all
}

func names(run levels.Run) []string {
	all := []string{}
	for _, f := range run {
		all = append(all, f.Name)
	}
	return all
}

func sorted(names []string) []string {
	slices.Sort(names)
	return names
}

func checkPartition(t *testing.T, v struct {
	Files  []fileVector
	Expect struct{ Sections [][][]string }
}) {
	sections := levels.Partition(files(v.Files))
	if len(sections) != len(v.Expect.Sections) {
		t.Fatalf("%d sections, want %d", len(sections), len(v.Expect.Sections))
	}
	for i, section := range sections {
		var got [][]string
		want := v.Expect.Sections[i]
		ends := map[string]bool{}
		for _, run := range section {
			for j, f := range run {
				ends[string(f.MaxKey)] = true
				if j > 0 && bytes.Compare(run[j-1].MaxKey, f.MinKey) >= 0 {
					t.Errorf("run %v is not ascending and disjoint", names(run))
				}
			}
			got = append(got, names(run))
		}
		slices.SortFunc(got, slices.Compare)
		slices.SortFunc(want, slices.Compare)
		all := sorted(slices.Concat(got...))
		// Runs are unique only where no two files end at the same key.
		if len(got) != len(want) || !slices.Equal(all, sorted(slices.Concat(want...))) || len(ends) == len(all) && !reflect.DeepEqual(got, want) {
			t.Errorf("section %d is %v, want %v", i, got, want)
		}
	}
}

func checkTask(t *testing.T, v struct {
	strategyVector
	Full        bool
	MinFileSize int64 `json:"min_file_size"`
	Vectors     bool  `json:"deletion_vectors"`
	RewriteAll  bool  `json:"force_rewrite_all_files"`
	Files       []fileVector
	Expect      json.RawMessage
}) {
	l := levels.Arrange(files(v.Files), v.Levels)
	o := v.options(t)
	now := time.Now()
	o.TargetFileSize = v.MinFileSize
	o.SmallFileRatio = 1
	o.DeletionVectors = v.Vectors
	o.ForceRewriteAllFiles = v.RewriteAll
	o.ExpireAfter = time.Hour
	rules := levels.RulesAt(o, now)
	pick := rules.Full(l)
	if !v.Full { // The vector names its strategy, whatever deletion vectors would choose.
		pick = (&levels.Strategy{Options: v.options(t)}).Pick(l, now)
	}
	if pick.Runs == 0 {
		wantJSON(t, object(nil), v.Expect)
		return
	}
	task := rules.Plan(l, pick)
	steps := []object{}
	untouched := sorted(names(slices.Concat(l.Runs[:pick.Runs]...)))
	for _, step := range task.Steps {
		taken := sorted(names(step.Files()))
		untouched = slices.DeleteFunc(untouched, func(name string) bool { return slices.Contains(taken, name) })
		if step.Upgrade {
			steps = append(steps, object{"upgrade": taken[0]})
		} else {
			steps = append(steps, object{"rewrite": taken})
		}
	}
	if task.PerFile { // which picks only what it rewrites
		untouched = untouched[:0]
	}
	wantJSON(t, object{
		"output_level": task.Output, "drop_delete": task.DropDeletes, "per_file_rewrite": task.PerFile, "steps": steps, "picked_but_untouched": untouched,
	}, v.Expect)
}

type recordVector struct {
	Level    int      `json:"level,omitempty"`
	Sequence uint64   `json:"sequence"`
	Kind     row.Kind `json:"kind"`
	Value    int64    `json:"value"`
}

func (v recordVector) record() merge.Record {
	value, _ := codec.Pack(map[string]int64{"v": v.Value})
	return merge.Record{Row: row.Row{Kind: v.Kind, Key: []byte("k"), Value: value}, Sequence: v.Sequence, Level: v.Level}
}

type keyVector struct {
	Deduplicate bool `json:"row_deduplicate"`
	Sequenced   bool `json:"value_is_sequence_field"`
	Records     []recordVector
	Expect      json.RawMessage
}

// input gives the records backwards, so that their order is tested too.
func (v keyVector) input(t *testing.T) (o *tableopts.Options, records []merge.Record) {
	o = resolved(t, nil)
	o.RowDeduplicate = v.Deduplicate
	if v.Sequenced {
		o.SequenceFields = []string{"v"}
	}
	for _, r := range slices.Backward(v.Records) {
		records = append(records, r.record())
	}
	return o, records
}

func outcome(t *testing.T, out merge.Outcome, err error) object {
	if err != nil {
		t.Fatal(err)
	}
	vector := func(r merge.Record) recordVector {
		value, _ := codec.Unpack[map[string]int64](r.Value)
		return recordVector{Sequence: r.Sequence, Kind: r.Kind, Value: value["v"]}
	}
	rows := []recordVector{}
	for _, r := range out.Changelog {
		rows = append(rows, vector(r))
	}
	if out.Result == nil {
		return object{"result": nil, "changelog": rows}
	}
	return object{"result": vector(*out.Result), "changelog": rows}
}

func checkFullChangelog(t *testing.T, v struct {
	keyVector
	Top int `json:"max_level"`
}) {
	o, records := v.input(t)
	merger := merge.New(o)
	out, err := merger.Full(records, v.Top)
	wantJSON(t, outcome(t, out, err), v.Expect)
}

type recordedSearch struct {
	hit              *recordVector
	searched, marked bool
}

func (s *recordedSearch) Find([]byte) (*merge.Record, error) {
	s.searched = true
	if s.hit == nil {
		return nil, nil
	}
	return new(s.hit.record()), nil
}

func (s *recordedSearch) MarkFound() { s.marked = true }

func checkLookup(t *testing.T, v struct {
	keyVector
	Changelog bool          `json:"produce_changelog"`
	Vectors   bool          `json:"deletion_vectors"`
	Deeper    *recordVector `json:"deeper_record"`
}) {
	o, records := v.input(t)
	o.DeletionVectors = v.Vectors
	if v.Changelog {
		o.Producer = tableopts.Lookup
	}
	merger := merge.New(o)
	search := recordedSearch{hit: v.Deeper}
	out, err := merger.Lookup(records, &search)
	got := outcome(t, out, err)
	got["looked_up"] = search.searched
	got["deeper_marked_deleted"] = search.marked
	wantJSON(t, got, v.Expect)
}

func checkUpgrade(t *testing.T, v struct {
	fileVector
	Producer  string `json:"changelog_producer"`
	Engine    string `json:"merge_engine"`
	Vectors   bool   `json:"deletion_vectors"`
	Lookup    bool   `json:"force_lookup"`
	Sequenced bool   `json:"has_sequence_field"`
	Reformat  bool   `json:"level0_format_differs"`
	Top       int    `json:"max_level"`
	Output    int    `json:"output_level"`
	From      int    `json:"file_level"`
	Expect    json.RawMessage
}) {
	o := resolved(t, map[string]string{
		"changelog-producer": v.Producer, "merge-engine": v.Engine,
		"deletion-vectors.enabled": strconv.FormatBool(v.Vectors), "force-lookup": strconv.FormatBool(v.Lookup),
	})
	v.Level = v.From
	if v.Sequenced {
		o.SequenceFields = []string{"v"}
	}
	step := levels.Upgrade(o, files([]fileVector{v.fileVector})[0], v.Output, v.Top, v.Reformat)
	wantJSON(t, object{"reads_file": step.Reads, "rewrites_data": step.Rewrites, "writes_changelog": step.Changelog}, v.Expect)
}

func checkLevels(t *testing.T, v struct {
	Levels int   `json:"num_levels"`
	Stop   int64 `json:"stop_trigger"`
	Lookup bool  `json:"lookup_mode"`
	Files  []fileVector
	Expect json.RawMessage
}) {
	l := levels.Arrange(files(v.Files), v.Levels)
	o := &tableopts.Options{StopTrigger: v.Stop, ForceLookup: v.Lookup}
	runs := []object{}
	for _, run := range l.Runs {
		runs = append(runs, object{"level": run.Level(), "files": names(run)})
	}
	wantJSON(t, object{
		"num_levels": l.Top + 1, "runs": runs, "flush_waits": l.FlushWaits(o), "commit_waits": l.CommitWaits(o), "work_pending": l.AwaitsLookup(o),
	}, v.Expect)
}

func checkOptions(t *testing.T, v struct {
	Options map[string]string
	Expect  json.RawMessage
}) {
	o := resolved(t, v.Options)
	wantJSON(t, object{
		"trigger": o.Trigger, "stop_trigger": o.StopTrigger, "num_levels": o.Levels, "max_interval": o.GentleInterval,
		"target_file_size": o.TargetFileSize, "min_file_size": o.MinFileSize(), "lookup_mode": o.LookupMode(),
		"commit_waits_for_lookup": o.CommitWaitsForLookup(), "batch_read_skips_level0": o.BatchReadSkipsLevel0(),
	}, v.Expect)
}
