//go:build unix

package e2e

import (
	"net/http/httptest"
	"syscall"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/tamp/tamp/internal/base/testutil"
)

func TestAWrongS3BucketStopsTheStart(t *testing.T) {
	t.Parallel()
	backend := s3mem.New()
	testutil.Must(t, backend.CreateBucket("right"))
	s3Server := httptest.NewServer(gofakes3.New(backend).Server())
	t.Cleanup(s3Server.Close)
	serve := func(s3Bucket string) *process {
		login := env{"AWS_ACCESS_KEY_ID=id", "AWS_SECRET_ACCESS_KEY=secret"}
		return login.start(t, "serve", "all", "--listen", "127.0.0.1:0", "--data", t.TempDir(),
			"--snapshots", "s3://"+s3Bucket+"/tamp?region=test&endpoint="+s3Server.URL)
	}

	right := serve("right")
	right.awaitOutput("listening on")
	right.signal(syscall.SIGTERM).awaitExit(0)

	serve("wrong").awaitExit(1).awaitOutput("cannot use --snapshots .*create the bucket")
}
