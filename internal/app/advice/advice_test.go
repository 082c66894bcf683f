package advice

import (
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tamp/tamp/pkg/store"
)

// stringLiterals gives the content of each string literal in a file of the module, as it is written.
func stringLiterals(t *testing.T, path string) (literals []string) {
	t.Helper()
	source, err := fs.ReadFile(os.DirFS("../../.."), path)
	if err != nil {
		t.Fatal(err)
	}
	var s scanner.Scanner
	s.Init(token.NewFileSet().AddFile(path, -1, len(source)), source, nil, 0)
	for _, kind, literal := s.Scan(); kind != token.EOF; _, kind, literal = s.Scan() {
		if kind == token.STRING {
			literals = append(literals, literal[1:len(literal)-1])
		}
	}
	return literals
}

func TestEveryRemedyHasAWording(t *testing.T) {
	literals := slices.Concat(stringLiterals(t, "pkg/store/remedy.go"), stringLiterals(t, "internal/app/advice/remedy.go"))
	kinds := slices.DeleteFunc(literals, func(literal string) bool {
		return literal == "" || literal == "errors" || strings.HasSuffix(literal, "/pkg/store") || strings.HasPrefix(literal, "json:")
	})
	if len(kinds) != len(wordings) {
		t.Errorf("got %d wordings, want one for each of %d kinds", len(wordings), len(kinds))
	}
	for _, kind := range kinds {
		if wordings[store.RemedyKind(kind)] == "" {
			t.Errorf("remedy %q has no wording, want one", kind)
		}
	}
}

func TestSuggestedCommandsGoToTheSameCluster(t *testing.T) {
	p := Adviser{ServerArgument: func() string { return " --server URL" }}
	command := regexp.MustCompile("`tamp [^`]*`")
	// These start a service, or work on local files.
	notAClient := regexp.MustCompile("^`tamp (serve |compact PATH |compact`)")
	for kind := range wordings {
		for _, got := range command.FindAllString(p.Advise("cause", store.Remedy{Kind: kind}), -1) {
			if !notAClient.MatchString(got) && !strings.HasSuffix(got, " --server URL`") {
				t.Errorf("remedy %q suggests %s, want it to end with the --server flag", kind, got)
			}
		}
	}
}

func TestRemediesThatDoNotApplyAreIgnored(t *testing.T) {
	p := Adviser{Local: true}
	for _, kind := range []store.RemedyKind{"", "from_a_later_version", store.RemedyRetry} {
		if got := p.Advise("cause", store.Remedy{Kind: kind}); got != "cause" {
			t.Errorf("remedy %q gave %q, want only the cause", kind, got)
		}
	}
}

func TestLibrariesNameNoCommandOrFlag(t *testing.T) {
	commandLine := []string{
		"internal/app/advice", "internal/app/cli", "internal/app/config", "internal/app/connect",
		"internal/app/export", "internal/app/load", "internal/app/node", "internal/app/term",
	}
	advice := regexp.MustCompile("`tamp |(^|[ (`])--[a-z]")
	for _, root := range []string{"internal", "pkg", "services", "streams"} {
		err := fs.WalkDir(os.DirFS("../../.."), root, func(path string, _ fs.DirEntry, err error) error {
			if slices.Contains(commandLine, path) {
				return fs.SkipDir
			}
			// A note has no remedy, and the one on etcd's old revisions must give etcd's own command.
			if path == "internal/external/measure.go" {
				return nil
			}
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			for _, literal := range stringLiterals(t, path) {
				if advice.MatchString(literal) {
					t.Errorf("%s has %q, want a store.Remedy in place of the command or flag", path, literal)
				}
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}
