package etcd

import (
	"bufio"
	"context"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync"
)

// maxMetrics is the most bytes of a member's metrics that are read.
const maxMetrics = 16 << 20

// addQuotas fills in the quotas that the members' statuses lack, as they do before etcd 3.6.
// A quota stays unknown if the member does not serve its metrics at its client URL.
func (s *session) addQuotas(ctx context.Context, v view) {
	var fetches sync.WaitGroup
	for i, m := range v.members {
		if m.quota == 0 && m.unreachable == nil {
			fetches.Go(func() { v.members[i].quota = s.fetchQuota(ctx, m.url) })
		}
	}
	fetches.Wait()
}

// fetchQuota returns the quota in the metrics at a client URL, or 0.
func (s *session) fetchQuota(ctx context.Context, url string) int64 {
	ctx, cancel := context.WithTimeout(ctx, s.requestTimeout())
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url+"/metrics", nil)
	if err != nil {
		return 0
	}
	// A transport follows no redirect, so the client certificate goes nowhere else.
	transport := &http.Transport{TLSClientConfig: s.tls.Clone(), DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close() //nolint:errcheck // It is only read.
	return quotaIn(io.LimitReader(response.Body, maxMetrics))
}

// quotaIn returns the quota in the text of a member's metrics, or 0 if there is none.
func quotaIn(metrics io.Reader) int64 {
	lines := bufio.NewScanner(metrics)
	for lines.Scan() {
		value, found := strings.CutPrefix(lines.Text(), "etcd_server_quota_backend_bytes ")
		if !found {
			continue
		}
		quota, err := strconv.ParseFloat(value, 64)
		if err == nil && math.Abs(quota) < math.MaxInt64 {
			return int64(quota)
		}
	}
	return 0
}
