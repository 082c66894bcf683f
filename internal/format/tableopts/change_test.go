package tableopts

import (
	"maps"
	"strings"
	"testing"

	"github.com/tamp/tamp/pkg/store"
)

func TestAnOptionOfPaimonOrFlussGetsItsSpellingHere(t *testing.T) {
	for name, want := range map[string]store.RemedyKind{
		"primary-key": store.RemedyGiveKey, "Bucket": store.RemedyGiveBuckets, "bucket.num": store.RemedyGiveBuckets,
		"partition": store.RemedyGivePartition, "consumer-id": store.RemedyNameConsumer, "file.compression": store.RemedyMigrateTable,
	} {
		_, err := ParseHosted(map[string]string{name: "1"})
		if got := store.RemedyOf(err).Kind; got != want {
			t.Errorf("%s gives %v with the remedy %q, want %q", name, err, got, want)
		}
	}
	for name, want := range map[string]string{
		"table.merge-engine": "merge-engine", "table.merge-engine.versioned.ver-column": "sequence.field", "table.log.ttl": "changelog.time-retained",
		"partial-update.ignore-delete": "ignore-delete", "kv.snapshot.interval": "commit.interval",
	} {
		if _, err := ParseHosted(map[string]string{name: "1"}); err == nil || !strings.Contains(err.Error(), "is called "+want+" here") {
			t.Errorf("%s gives %v, want the spelling %s", name, err, want)
		}
	}
}

func TestAChangeOfOptionsCanBeRepeated(t *testing.T) {
	options := map[string]string{"Write-Only": "true", "COMMIT.SIZE": "1 MB", "num-levels": "3"}
	want := map[string]string{"commit.size": "2 MB", "num-levels": "3"}
	for range 2 {
		var err error
		if options, err = Overlay(options, map[string]string{"write-only": "", "Commit.Size": "2 MB"}); err != nil || !maps.Equal(options, want) {
			t.Fatalf("got %v, %v; want %v", options, err, want)
		}
	}
	for words, changes := range map[string]map[string]string{"the nearest is write-only": {"write-onl": ""}, "twice": {"write-only": "true", "WRITE-ONLY": ""}} {
		if _, err := Overlay(options, changes); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%v gives %v, want %q", changes, err, words)
		}
	}
}
