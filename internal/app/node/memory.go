package node

import (
	"cmp"
	"os"
	"runtime/debug"

	"github.com/tamp/tamp/internal/tablehost"
)

// LimitMemory sets Go's soft memory limit for a process that hosts tables, because the garbage
// collector would otherwise let the heap grow to twice what the tables were given. It does
// nothing if GOMEMLIMIT is set.
func LimitMemory(opts Services) {
	// An executor needs minLimit in any case, and an embedded NATS server needs more.
	const (
		minLimit      = 128 << 20
		natsAllowance = 512 << 20
	)
	if !opts.Execute || opts.Hosting.Off || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	limit := max(cmp.Or(opts.Hosting.Memory, tablehost.DefaultMemory)/10*9, minLimit)
	if opts.Embed {
		limit += natsAllowance
	}
	debug.SetMemoryLimit(limit)
}
