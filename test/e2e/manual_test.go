package e2e

import (
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
)

const repositoryRoot = "../.."

var (
	consoleBlock = regexp.MustCompile("(?ms)^```console\n(.*?)^```$")
	codeBlock    = regexp.MustCompile("(?ms)^```.*?^```$")
	markdownLink = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading      = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor  = regexp.MustCompile(`[^a-z0-9_ -]`)
	goComment    = regexp.MustCompile(`(?m)(^|\s)// .*$`)
	// namedFile matches a page or a Go file that is named from the repository's root.
	namedFile = regexp.MustCompile("(?m)(?:^|[\\s`(\"])((?:cmd|deploy|docs|examples|internal|pkg|services|streams|test)/[\\w/.-]+\\.(?:md|go))\\b")
	// varying matches the parts of the output that differ between runs: digests, figures
	// with their units, pictures, and the note on logs, which depends on the file system.
	varying = regexp.MustCompile(`.*: removing the logs .*|sha256:\w+|[\d.]+( ?([kKMG]i?)?B|[mµ]?s)?|[^\x00-\x7f]+`)
)

// TestTutorialPrintsWhatItShows runs the commands of the tutorial's console blocks in one
// shell, and compares their output with the page, apart from the figures.
func TestTutorialPrintsWhatItShows(t *testing.T) {
	t.Parallel()
	script, want := commandsOf(t, "docs/start/tutorial.md")
	var stderr strings.Builder
	shell := exec.CommandContext(t.Context(), "sh", "-e", "-c", script)
	shell.Dir = repositoryRoot
	shell.Env = slices.Concat(os.Environ(), isolatedEnv(t.TempDir()), []string{"WORK=" + t.TempDir()})
	shell.Stderr = &stderr
	got, err := shell.Output()
	if err != nil {
		t.Fatalf("the commands ended with %v, want success:\n%s", err, &stderr)
	}
	if !slices.Equal(stableWords(string(got)), stableWords(want)) {
		t.Errorf("the commands printed:\n%s\nwant, apart from the figures:\n%s", got, want)
	}
}

// commandsOf returns the commands of a page's console blocks, and the output that they show.
func commandsOf(t *testing.T, name string) (script, output string) {
	t.Helper()
	for _, block := range consoleBlock.FindAllStringSubmatch(readRepositoryFile(t, name), -1) {
		for line := range strings.Lines(block[1]) {
			if strings.HasPrefix(line, "$ ") || strings.HasPrefix(line, "> ") {
				script += line[len("$ "):]
			} else {
				output += line
			}
		}
	}
	if !strings.Contains(script, "tamp ") {
		t.Fatalf("found these commands in %s, want some of tamp's:\n%s", name, script)
	}
	return script, output
}

// stableWords returns the words of a command's output that are the same in every run.
func stableWords(output string) []string {
	return strings.Fields(varying.ReplaceAllString(output, ""))
}

// TestManualNamesOnlyWhatExists checks the links of the Markdown files, and the paths
// that those files and the Go comments name.
func TestManualNamesOnlyWhatExists(t *testing.T) {
	t.Parallel()
	links := 0
	err := fs.WalkDir(os.DirFS(repositoryRoot), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (name == "dist" || strings.HasPrefix(entry.Name(), ".")):
			return fs.SkipDir
		case path.Ext(name) == ".md":
			page := readRepositoryFile(t, name)
			links += checkLinks(t, name, page)
			checkNamedFiles(t, name, page)
		case path.Ext(name) == ".go":
			comments := goComment.FindAllString(readRepositoryFile(t, name), -1)
			checkNamedFiles(t, name, strings.Join(comments, "\n"))
		}
		return nil
	})
	testutil.Must(t, err)
	if links == 0 {
		t.Error("found no relative link, want those of the manual")
	}
}

// checkLinks reports each relative link of a page whose file or heading is missing.
// It returns the number of links that it checked.
func checkLinks(t *testing.T, name, page string) (checked int) {
	t.Helper()
	for _, link := range markdownLink.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		if strings.Contains(link[1], "://") {
			continue
		}
		checked++
		file, anchor, _ := strings.Cut(link[1], "#")
		target := name
		if file != "" {
			target = path.Join(path.Dir(name), file)
		}
		if !inRepository(target) {
			t.Errorf("%s links to %s, want a file that exists", name, link[1])
			continue
		}
		if anchor == "" {
			continue
		}
		anchors := anchorsOf(readRepositoryFile(t, target))
		if !slices.Contains(anchors, anchor) {
			t.Errorf("%s links to %s, want one of the anchors %v", name, link[1], anchors)
		}
	}
	return checked
}

// checkNamedFiles reports each path in text that is not in the repository.
func checkNamedFiles(t *testing.T, name, text string) {
	t.Helper()
	for _, match := range namedFile.FindAllStringSubmatch(text, -1) {
		// A package may name a file in its own internal directory.
		if !inRepository(match[1]) && !inRepository(path.Join(path.Dir(name), match[1])) {
			t.Errorf("%s names %s, want a file that exists", name, match[1])
		}
	}
}

// anchorsOf returns the anchors that GitHub gives to a page's headings.
func anchorsOf(page string) []string {
	var anchors []string
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		title := notInAnchor.ReplaceAllString(strings.ToLower(match[1]), "")
		anchors = append(anchors, strings.ReplaceAll(title, " ", "-"))
	}
	return anchors
}

func inRepository(name string) bool {
	_, err := os.Stat(filepath.Join(repositoryRoot, name))
	return err == nil
}

func readRepositoryFile(t *testing.T, name string) string {
	t.Helper()
	return string(testutil.Value(os.ReadFile(filepath.Join(repositoryRoot, name)))(t))
}
