package telemetry

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

const (
	// maxStores is how many stores have series of their own. The rest share an empty label.
	maxStores = 100
	// maxTextfile is far more than a run writes.
	maxTextfile = 8 << 20

	lastSuccess = "tamp_last_success_timestamp_seconds"
	lastFailed  = "tamp_last_operation_failed"
)

// Run is how a one-shot compaction ended.
type Run struct {
	Ended time.Time
	// DryRun is set for a dry run, which counts as neither a success nor a failure.
	DryRun, Failed bool
	Stores         []StoreSizes
	// Downtime is the longest for which a service was stopped, or zero if none was.
	Downtime time.Duration
}

// StoreSizes holds the sizes of one store, in bytes. A size that was not measured is nil.
type StoreSizes struct {
	Name                string
	Size                int64
	Reclaimable, Pinned *int64
}

// Textfile is the path of a file for node_exporter's textfile collector.
type Textfile string

// Check returns the error that Write would fail with, so that it can be reported before a
// run.
func (t Textfile) Check() error {
	path := t.target()
	if _, err := readTextfile(path); err != nil {
		return err
	}
	temp, err := createTempBeside(path)
	if err != nil {
		return err
	}
	return errors.Join(temp.Close(), os.Remove(temp.Name()))
}

// Write replaces the file atomically. The time of the last success is 0 until there is one.
func (t Textfile) Write(run Run) error {
	path := t.target()
	earlier, err := readTextfile(path)
	if err != nil {
		return err
	}
	registry := prometheus.NewRegistry()
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		// The collector refuses a series that two of its files have.
		file := prometheus.Labels{"file": strings.ToValidUTF8(filepath.Base(string(t)), "?")}
		vector := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: file}, labels)
		registry.MustRegister(vector)
		return vector
	}
	success := earlier[lastSuccess]
	failed := earlier[lastFailed]
	switch {
	case run.DryRun:
	case run.Failed:
		failed = 1
	default:
		success = float64(run.Ended.Unix())
		failed = 0
	}
	gauge(lastSuccess, "When a run last succeeded, or 0").WithLabelValues().Set(success)
	gauge(lastFailed, "1 if the last run has failed").WithLabelValues().Set(failed)
	if run.Downtime > 0 {
		gauge("tamp_downtime_seconds", "The longest time for which the run had a service stopped").WithLabelValues().Set(run.Downtime.Seconds())
	}
	size := gauge("tamp_store_bytes", "Size of the store when the run ended", "store")
	garbage := gauge("tamp_reclaimable_bytes", "Garbage in it", "store")
	pinned := gauge("tamp_pinned_bytes", "Space that readers held when its compaction ended", "store")
	for i, s := range run.Stores {
		name := strings.ToValidUTF8(s.Name, "?")
		if i >= maxStores {
			name = ""
		}
		for series, value := range map[*prometheus.GaugeVec]*int64{size: &s.Size, garbage: s.Reclaimable, pinned: s.Pinned} {
			if value != nil {
				series.WithLabelValues(name).Add(float64(*value))
			}
		}
	}
	families, err := registry.Gather()
	if err != nil {
		return err
	}
	var content bytes.Buffer
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(&content, family); err != nil {
			return err
		}
	}
	return replace(path, content.Bytes())
}

// target follows a symbolic link, which a rename would replace.
func (t Textfile) target() string {
	if path, err := filepath.EvalSymlinks(string(t)); err == nil {
		return path
	}
	return string(t)
}

// readTextfile returns the value of each gauge in the file. It refuses a file that tamp
// did not write, because a mistyped path could name a store.
func readTextfile(path string) (map[string]float64, error) {
	errNotOurs := fmt.Errorf("%s is not a file of tamp's metrics, so it is not replaced; name a new file, such as tamp.prom", path)
	switch info, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular() || info.Size() > maxTextfile:
		return nil, errNotOurs
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	// An editor may have added a byte order mark or Windows line ends.
	text := strings.ReplaceAll(strings.TrimPrefix(string(content), "\ufeff"), "\r\n", "\n") + "\n"
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	if err != nil || len(families) == 0 && strings.TrimSpace(text) != "" {
		return nil, errNotOurs
	}
	values := map[string]float64{}
	for name, family := range families {
		if !strings.HasPrefix(name, "tamp_") {
			return nil, errNotOurs
		}
		for _, series := range family.GetMetric() {
			values[name] = series.GetGauge().GetValue()
		}
	}
	return values, nil
}

// createTempBeside makes a file whose name does not end in .prom, so that the collector passes it over.
func createTempBeside(path string) (*os.File, error) {
	temp, err := os.CreateTemp(filepath.Dir(path), ".tamp-metrics-*")
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("cannot write in %s: %w; make the directory, or name one that you can write to", filepath.Dir(path), cause.Err)
	}
	return temp, err
}

// replace writes content to a temporary file, and renames that to path.
func replace(path string, content []byte) error {
	temp, err := createTempBeside(path)
	if err != nil {
		return err
	}
	_, err = temp.Write(content)
	// The collector runs as another user.
	err = errors.Join(err, temp.Chmod(0o644), temp.Sync(), temp.Close())
	if err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name()) // The earlier error is the one to report.
	}
	return err
}
