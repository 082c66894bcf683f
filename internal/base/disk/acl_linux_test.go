package disk_test

import (
	"os"
	"os/user"
	"strconv"
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/testutil"
)

func TestWithoutACLsTheRefusalNamesWhatIsMissing(t *testing.T) {
	account, err := user.Lookup("daemon")
	if err != nil {
		t.Skip("needs a known user outside this process's group")
	}
	uid := testutil.Value(strconv.Atoi(account.Uid))(t)
	dir := testutil.Value(os.Stat(t.TempDir()))(t)
	for mode, want := range map[os.FileMode]string{0o660: "add user " + account.Uid + " to that group", 0o640: "give the group the owner's permissions"} {
		access := disk.Access{Owner: disk.Owner{UID: uid, GID: os.Getegid(), Mode: mode}}
		if _, err := access.ForThisUser(dir, false); err == nil || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("mode %o gave %v, want the advice %q", mode, err, want)
		}
	}
}
