package stagetest

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tamp/tamp/internal/base/testutil"
)

func TestStagingSyncsTheManifestThatItHasRead(t *testing.T) {
	t.Parallel()
	o := newest.in(t)
	o.use(t, script.bloat)
	content := testutil.Value(os.ReadFile(o.manifestPath(t)))(t)
	manifest := testutil.Value(os.OpenFile(o.manifestPath(t), os.O_RDWR, 0))(t)
	defer func() { testutil.Must(t, manifest.Close()) }()
	// Writing the same bytes again leaves the file as it is between the owner's write and its sync.
	testutil.Value(manifest.Write(content))(t)
	var pages unix.Cachestat_t
	if err := unix.Cachestat(uint(manifest.Fd()), &unix.CachestatRange{}, &pages, 0); err != nil || pages.Dirty == 0 {
		t.Skipf("this kernel or filesystem does not count unwritten pages (%v)", err)
	}
	o.stage(t)
	testutil.Must(t, unix.Cachestat(uint(manifest.Fd()), &unix.CachestatRange{}, &pages, 0))
	if pages.Dirty > 0 {
		t.Errorf("%d pages of the MANIFEST are unwritten after staging, want none", pages.Dirty)
	}
}
