package cli

import (
	"strings"
	"testing"
)

func TestAFailedWriteNamesALineOnlyIfRowsCameBeforeIt(t *testing.T) {
	if got := describeFailedWrite(0, 1); strings.Contains(got, "line") {
		t.Errorf("got %q, want no line for a failure at the first row", got)
	}
	if got := describeFailedWrite(500, 501); !strings.Contains(got, "all rows before line 501 are written") {
		t.Errorf("got %q, want the rows before line 501", got)
	}
}
