package catalog

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/tamp/tamp/pkg/messages"
)

// maxMoves is how many buckets one round takes from table hosts that are up, since each
// stops serving while it is restored elsewhere.
const maxMoves = 8

// Stores has the snapshot stores that each table host reads.
type Stores map[string][]string

// Reads reports whether a table host could restore a bucket.
func (s Stores) Reads(host string, head Head) bool {
	return len(head.Snapshots) == 0 || slices.Contains(s[host], head.Latest().Store)
}

// AnyReads reports whether any of the table hosts could restore a bucket.
func (s Stores) AnyReads(hosts map[string]uint64, head Head) bool {
	for host := range hosts {
		if s.Reads(host, head) {
			return true
		}
	}
	return false
}

// Place returns the heads that must be written so that every bucket has a leader that is
// up, and the table hosts have about as many each. Hosts gives each one's lease epoch. A
// bucket goes only to a table host that it fits, and stays as it is while there is none.
func Place(heads []Head, hosts map[string]uint64, fits func(host string, head Head) bool) (changed []Head) {
	if len(hosts) == 0 {
		return nil
	}
	p := placement{fits: fits, names: slices.Sorted(maps.Keys(hosts)), total: map[string]int{}, share: map[share]int{}}
	leaders := make([]string, len(heads))
	for i, head := range heads {
		if _, up := hosts[head.Leader]; up && fits(head.Leader, head) {
			// A leader that has restarted stays too, because it has the files.
			leaders[i] = head.Leader
			p.count(head, head.Leader, 1)
		}
	}
	for i, head := range heads {
		if leaders[i] == "" {
			leaders[i] = p.leastLoaded(head)
			if leaders[i] != "" {
				p.count(head, leaders[i], 1)
			}
		}
	}
	for range maxMoves {
		if !p.moveOne(heads, leaders) {
			break
		}
	}
	for i, head := range heads {
		if leaders[i] != "" && (head.Leader != leaders[i] || head.Lease != hosts[leaders[i]]) {
			head.Leader = leaders[i]
			head.Lease = hosts[leaders[i]]
			head.Epoch++
			head.Assigned = head.Epoch
			changed = append(changed, head)
		}
	}
	return changed
}

// share identifies the buckets of one table on one table host.
type share struct {
	host  string
	table messages.TableID
}

// placement counts the buckets of each table host, in total and by table, while Place
// runs.
type placement struct {
	fits  func(host string, head Head) bool
	names []string
	total map[string]int
	share map[share]int
}

func (p *placement) count(head Head, host string, n int) {
	p.total[host] += n
	p.share[share{host, head.Bucket.Table}] += n
}

// leastLoaded returns the table host with the fewest buckets among those that the bucket
// fits, or "" if it fits none.
func (p *placement) leastLoaded(head Head) (best string) {
	table := head.Bucket.Table
	for _, host := range p.names {
		if p.fits(host, head) && (best == "" || cmp.Or(p.total[host]-p.total[best], p.share[share{host, table}]-p.share[share{best, table}]) < 0) {
			best = host
		}
	}
	return best
}

// moveOne moves one bucket from a table host with many to one with at least two fewer,
// trying the least and the most loaded first. It reports whether it moved one.
func (p *placement) moveOne(heads []Head, leaders []string) bool {
	byLoad := slices.SortedStableFunc(slices.Values(p.names), func(a, b string) int { return p.total[a] - p.total[b] })
	for _, to := range byLoad {
		for _, from := range slices.Backward(byLoad) {
			if p.total[from]-p.total[to] >= 2 && p.move(heads, leaders, from, to) {
				return true
			}
		}
	}
	return false
}

// move moves a bucket of the table that is spread most unevenly between two table hosts,
// and reports whether there was one.
func (p *placement) move(heads []Head, leaders []string, from, to string) bool {
	best := -1
	widest := math.MinInt
	for i, head := range heads {
		if leaders[i] != from || !p.fits(to, head) {
			continue
		}
		if gap := p.share[share{from, head.Bucket.Table}] - p.share[share{to, head.Bucket.Table}]; gap > widest {
			best = i
			widest = gap
		}
	}
	if best < 0 {
		return false
	}
	p.count(heads[best], from, -1)
	p.count(heads[best], to, 1)
	leaders[best] = to
	return true
}
