package cli

import (
	"cmp"
	"os"
	"runtime/debug"

	"github.com/tamp/tamp/internal/tablehost"
)

// limitMemory keeps Go's collector from doubling what hosted tables were given. The limit
// is soft, and GOMEMLIMIT takes its place.
func limitMemory(opts serveOptions) {
	// An executor needs least in any case, and an embedded server more.
	const least, forNATS = 128 << 20, 512 << 20
	if !opts.execute || opts.hosting.off || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	limit := max(cmp.Or(opts.hosting.memory, tablehost.DefaultMemory)/10*9, least)
	if opts.embed {
		limit += forNATS
	}
	debug.SetMemoryLimit(limit)
}
