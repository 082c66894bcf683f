package blob

import (
	"regexp"
	"strings"

	"github.com/tamp/tamp/pkg/store"
)

const (
	maxName = 512
	maxPart = 255
)

var partPattern = regexp.MustCompile(`^[A-Za-z0-9_=-][A-Za-z0-9_=.-]*$`)

// CheckName fails with store.CodeInvalid for a name that no Store accepts.
func CheckName(name string) error {
	valid := len(name) <= maxName
	for part := range strings.SplitSeq(name, "/") {
		valid = valid && len(part) <= maxPart && partPattern.MatchString(part)
	}
	if valid {
		return nil
	}
	return store.Errorf(store.CodeInvalid, "%.80q is not a valid name; use up to %d letters, digits and -_=. "+
		"in parts of 1 to %d between slashes, none starting with a dot", name, maxName, maxPart)
}
