package advice

import (
	"errors"
	"strings"

	"github.com/tamp/tamp/pkg/store"
)

// Problems is an error made of several failures, which are shown one to a line. The first
// gives the code.
type Problems []error

func (p Problems) Unwrap() error { return store.CodeOf(p[0]) }

func (p Problems) Error() string {
	return strings.ReplaceAll(errors.Join(p...).Error(), "\n", "; ")
}
