package node

import (
	"cmp"
	"os"
	"runtime/debug"

	"github.com/tamp/tamp/internal/tablehost"
)

// LimitMemory keeps Go's collector from doubling what hosted tables were given. The limit
// is soft, and GOMEMLIMIT takes its place.
func LimitMemory(opts Services) {
	// An executor needs least in any case, and an embedded server more.
	const least, forNATS = 128 << 20, 512 << 20
	if !opts.Execute || opts.Hosting.Off || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	limit := max(cmp.Or(opts.Hosting.Memory, tablehost.DefaultMemory)/10*9, least)
	if opts.Embed {
		limit += forNATS
	}
	debug.SetMemoryLimit(limit)
}
