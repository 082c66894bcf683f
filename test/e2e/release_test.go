//go:build unix

package e2e

import (
	"crypto/sha256"
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/testutil"
)

const (
	module = "github.com/tamp/tamp"
	// tag exists only in the test's clone.
	tag = "v0.0.1-test"
)

// externalUser is a user with no checkout, for whom a clone of HEAD stands in for GitHub.
type externalUser struct {
	clone string
	env   []string
}

func newExternalUser(t *testing.T) externalUser {
	t.Helper()
	dir := t.TempDir()
	o := externalUser{clone: filepath.Join(dir, "clone")}
	config := writeFile(t, dir, "gitconfig", fmt.Sprintf("[url %q]\ninsteadOf = https://%s\n[safe]\ndirectory = *\n", "file://"+o.clone, module))
	o.env = []string{"GIT_CONFIG_GLOBAL=" + config, "GIT_ALLOW_PROTOCOL=file", "GOPRIVATE=" + module, "GOWORK=off", "CGO_ENABLED=0", "MAKEFLAGS="}
	o.run(t, "../..", "git", "clone", "--quiet", "--no-tags", ".", o.clone)
	o.run(t, o.clone, "git", "tag", tag)

	// A module cache of its own keeps the made-up version out of the developer's,
	// which serves as its first proxy.
	settings := strings.Fields(o.run(t, dir, "go", "env", "GOMODCACHE", "GOPROXY"))
	o.env = append(o.env, "GOMODCACHE="+filepath.Join(dir, "modules"), "GOFLAGS=-modcacherw -trimpath",
		"GOPROXY=file://"+filepath.Join(settings[0], "cache", "download")+","+settings[1])
	return o
}

func (o externalUser) run(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	var stderr output
	cmd.Dir = dir
	cmd.Env = slices.Concat(os.Environ(), o.env)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", args, err, out, &stderr)
	}
	return string(out)
}

// requireCompacts requires that an installed tamp knows its version and does its main job.
func (o externalUser) requireCompacts(t *testing.T, binary string) {
	t.Helper()
	dir := t.TempDir()
	o.env = isolatedEnv(t.TempDir())
	if got := o.run(t, dir, binary, "version"); !strings.HasPrefix(got, "tamp "+tag+" ") {
		t.Errorf("the version is %q, want %s", got, tag)
	}
	for _, kind := range []demo.Kind{demo.Pebble, demo.PebbleV1, demo.Bolt} {
		path := bloatedStore(t, kind, dir, string(kind))
		before := bytesUnder(t, path)
		o.run(t, dir, binary, "compact", "--verify", path)
		if after := bytesUnder(t, path); after > before/2 {
			t.Errorf("%s went from %d to %d bytes, want at most half", kind, before, after)
		}
	}
}

func bytesUnder(t *testing.T, path string) (total int64) {
	t.Helper()
	testutil.Must(t, filepath.Walk(path, func(_ string, info os.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			total += info.Size()
		}
		return err
	}))
	return total
}

// buildImporter makes a module that imports the packages, and gives the modules that it links.
func (o externalUser) buildImporter(t *testing.T, packages ...string) (linked string) {
	t.Helper()
	dir := t.TempDir()
	writeFile(t, dir, "main.go", "package main\nimport _ \""+strings.Join(packages, "\"\nimport _ \"")+"\"\nfunc main() {}\n")
	writeFile(t, dir, "go.mod", "module example.com/user\nrequire "+module+" "+tag+"\n")
	o.run(t, dir, "go", "mod", "tidy")
	o.run(t, dir, "go", "build", "-o", "user", ".")
	info, err := buildinfo.ReadFile(filepath.Join(dir, "user"))
	testutil.Must(t, err)
	return info.String()
}

func TestRelease(t *testing.T) {
	if os.Getenv("TAMP_TEST_RELEASE") == "" {
		t.Skip("`make test-release` runs this")
	}
	o := newExternalUser(t)
	public := slices.DeleteFunc(
		strings.Fields(o.run(t, o.clone, "go", "list", "-f", "{{if .GoFiles}}{{.ImportPath}}{{end}}", "./pkg/...", "./services/...", "./streams")),
		func(path string) bool { return strings.Contains(path, "/internal/") })

	t.Run("archive", func(t *testing.T) {
		dir := t.TempDir()
		platform := runtime.GOOS + "_" + runtime.GOARCH
		o.run(t, o.clone, "make", "dist", "PLATFORMS="+platform, "DIST="+dir, "VERSION="+tag)
		name := "tamp_" + tag + "_" + platform
		archive, err := os.ReadFile(filepath.Join(dir, name+".tar.gz"))
		testutil.Must(t, err)
		equal(t, "checksums", o.run(t, dir, "cat", "SHA256SUMS"), fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256(archive), name))
		o.run(t, dir, "tar", "-xzf", name+".tar.gz")
		o.run(t, filepath.Join(dir, name), "ls", "LICENSE", "README.md", "nats/permissions.conf", "systemd/tamp-compact.timer")
		binary := filepath.Join(dir, name, "tamp")
		if runtime.GOOS == "linux" {
			file, err := elf.Open(binary)
			testutil.Must(t, err)
			equal(t, "needs a dynamic loader", file.Section(".interp") != nil, false)
			testutil.Must(t, file.Close())
		}
		o.requireCompacts(t, binary)
	})
	t.Run("go install", func(t *testing.T) {
		dir := t.TempDir()
		o.run(t, dir, "env", "GOBIN="+dir, "go", "install", module+"/cmd/tamp@"+tag)
		o.requireCompacts(t, filepath.Join(dir, "tamp"))
	})
	t.Run("every package", func(t *testing.T) { o.buildImporter(t, public...) })
	// Pebble's dependencies ask for a genproto from before it was split, which can make the exporters' imports ambiguous.
	exporters := []string{
		"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc", "go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp",
		"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc", "go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp",
	}
	t.Run("with the OTLP exporters", func(t *testing.T) { o.buildImporter(t, slices.Concat(public, exporters)...) })
	t.Run("bbolt alone", func(t *testing.T) {
		linked := o.buildImporter(t, module+"/pkg/bolt")
		if !strings.Contains(linked, "go.etcd.io/bbolt") || strings.Contains(linked, "nats-io") || strings.Contains(linked, "pebble") {
			t.Errorf("want bbolt, and neither NATS nor Pebble, in\n%s", linked)
		}
	})
}
