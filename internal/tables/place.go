package tables

import (
	"cmp"
	"maps"
	"slices"

	"github.com/tamp/tamp/pkg/messages"
)

// maxMoves is how many buckets one round takes from hosts that are up, since each
// stops serving while it is restored elsewhere.
const maxMoves = 8

// Place gives the heads that must be written so that every bucket has a leader that is
// up, and the hosts have about as many each. Hosts gives each one's lease epoch.
func Place(heads []Head, hosts map[string]uint64) (changed []Head) {
	if len(hosts) == 0 {
		return nil
	}
	p := placement{names: slices.Sorted(maps.Keys(hosts)), total: map[string]int{}, share: map[share]int{}}
	leaders := make([]string, len(heads))
	for i, head := range heads {
		if _, up := hosts[head.Leader]; up { // even if it has restarted, for it has the files
			leaders[i] = head.Leader
			p.count(head, head.Leader, 1)
		}
	}
	for i, head := range heads {
		if leaders[i] == "" {
			leaders[i] = p.lightest(head.Bucket.Table)
			p.count(head, leaders[i], 1)
		}
	}
	for range maxMoves {
		if !p.moveOne(heads, leaders) {
			break
		}
	}
	for i, head := range heads {
		if head.Leader != leaders[i] || head.Lease != hosts[leaders[i]] {
			head.Leader, head.Lease, head.Epoch, head.Assigned = leaders[i], hosts[leaders[i]], head.Epoch+1, head.Epoch+1
			changed = append(changed, head)
		}
	}
	return changed
}

type share struct {
	host  string
	table messages.TableID
}

type placement struct {
	names []string
	total map[string]int
	share map[share]int
}

func (p *placement) count(head Head, host string, n int) {
	p.total[host] += n
	p.share[share{host, head.Bucket.Table}] += n
}

func (p *placement) lightest(table messages.TableID) string {
	return slices.MinFunc(p.names, func(a, b string) int {
		return cmp.Or(p.total[a]-p.total[b], p.share[share{a, table}]-p.share[share{b, table}])
	})
}

// moveOne evens out the table that is spread worst between the fullest host and the emptiest.
func (p *placement) moveOne(heads []Head, leaders []string) bool {
	from, to := slices.MaxFunc(p.names, func(a, b string) int { return p.total[a] - p.total[b] }), p.lightest("")
	if p.total[from]-p.total[to] < 2 {
		return false
	}
	best, widest := 0, 0
	for i, head := range heads {
		if gap := p.share[share{from, head.Bucket.Table}] - p.share[share{to, head.Bucket.Table}]; leaders[i] == from && gap > widest {
			best, widest = i, gap
		}
	}
	p.count(heads[best], from, -1)
	p.count(heads[best], to, 1)
	leaders[best] = to
	return true
}
