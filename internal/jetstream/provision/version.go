package provision

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/pkg/store"
)

// CheckVersion refuses a server whose atomic batches are missing or faulty. It returns nil
// while nc is not connected.
func CheckVersion(nc *nats.Conn) error { return checkVersion(nc.ConnectedServerVersion()) }

func checkVersion(version string) error {
	if tooOld(version) {
		return store.Errorf(store.CodeUnsupported,
			"NATS server %.40s is too old: tamp needs the atomic batches of 2.12.1 or later; upgrade the server", version)
	}
	return nil
}

// tooOld reports whether a server's version is before 2.12.1. A pre-release, such as 2.12.1-RC.1,
// counts as older than its release.
func tooOld(version string) bool {
	var major, minor, patch int
	if _, err := fmt.Sscanf(strings.TrimPrefix(version, "v"), "%d.%d.%d", &major, &minor, &patch); err != nil {
		return false
	}
	order := slices.Compare([]int{major, minor, patch}, []int{2, 12, 1})
	withoutBuild, _, _ := strings.Cut(version, "+")
	return order < 0 || order == 0 && strings.Contains(withoutBuild, "-")
}
