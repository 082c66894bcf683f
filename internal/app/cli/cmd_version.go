package cli

import (
	"cmp"
	"context"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/app/term"
)

// release is set by `make dist`. Other builds have the version that Go gives them.
var release string

// version describes the binary. Cgo matters because a build with it refuses Pebble v1 stores
// that use zstd.
type version struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
	Cgo      bool   `json:"cgo"`
}

// buildVersion returns the version of the running binary.
func buildVersion() version {
	v := version{Version: "(devel)", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if build, ok := debug.ReadBuildInfo(); ok {
		v.Version = cmp.Or(release, build.Main.Version, v.Version)
		for _, setting := range build.Settings {
			v.Cgo = v.Cgo || setting == debug.BuildSetting{Key: "CGO_ENABLED", Value: "1"}
		}
	}
	return v
}

func newVersionCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print tamp's version",
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.oneShot(func(context.Context, []string) error {
			switch v := buildVersion(); {
			case a.out.JSON:
				term.PrintJSON(a.out, v)
			case v.Cgo:
				a.out.Stdout.Say("tamp %s (%s, %s, with cgo)", v.Version, v.Go, v.Platform)
			default:
				a.out.Stdout.Say("tamp %s (%s, %s, without cgo)", v.Version, v.Go, v.Platform)
			}
			return nil
		}),
	}
}
