package node

import (
	"cmp"
	"os"
	"runtime/debug"

	"github.com/tamp/tamp/internal/tablehost"
)

// NATSMemory is the memory for an embedded NATS server, and for the services beside it. Most of it
// holds the blocks of streams, which NATS keeps for ten seconds after their last use.
const NATSMemory = 512 << 20

// LimitMemory sets Go's soft memory limit for a process that hosts tables or runs NATS. The garbage
// collector would otherwise let the heap grow to twice what is in use. It does nothing if GOMEMLIMIT
// is set.
func LimitMemory(opts Services) {
	// An executor needs minLimit in any case.
	const minLimit = 128 << 20
	hosts := opts.Execute && !opts.Hosting.Off
	if !hosts && !opts.Embed || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	// Without tables of its own, NATS gets their share too, because it then serves other table hosts.
	memory := cmp.Or(opts.Hosting.Memory, tablehost.DefaultMemory)
	if opts.Embed {
		memory += NATSMemory
	}
	// A tenth is left for what Go does not count, and for the time that a collection takes.
	debug.SetMemoryLimit(max(memory/10*9, minLimit))
}
