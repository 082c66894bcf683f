package cli

import (
	"fmt"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
)

func TestFlagsThatExcludeEachOtherSaySo(t *testing.T) {
	for want, args := range map[string][]string{
		"give --from-start or --after, not both":  {"--after=x", "--from-start"},
		"give --partition or --unnamed, not both": {"--partition=p", "--unnamed"},
		"<nil>": {"--unnamed", "--from-start"},
	} {
		cmd := newChangelogCommand(&app{})
		testutil.Must(t, cmd.ParseFlags(args))
		if got := fmt.Sprint(cmd.PreRunE(cmd, nil)); got != want {
			t.Errorf("%v gives %s, want %s", args, got, want)
		}
	}
}
