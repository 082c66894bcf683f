package planner

import (
	"strings"
	"testing"

	"github.com/tamp/tamp/pkg/messages"
)

func TestOptionsHaveALimit(t *testing.T) {
	for size, valid := range map[int]bool{6144: true, 6145: false} {
		options := map[string]string{"commit.size": strings.Repeat(" ", size-len("commit.size1 MB")) + "1 MB"}
		if err := checkDefinition(messages.CreateTableRequest{Buckets: 1, Options: options}); (err == nil) != valid {
			t.Errorf("options of %d bytes gave error %v, want valid = %v", size, err, valid)
		}
	}
}
