package cli

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/tamp/tamp/internal/blob"
)

func TestAWrongS3BucketStopsTheStart(t *testing.T) {
	backend := s3mem.New()
	if err := backend.CreateBucket("right"); err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(gofakes3.New(backend).Server())
	defer server.Close()
	t.Setenv("AWS_ACCESS_KEY_ID", "id")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
	open := func(bucket string) blob.Store {
		s, err := parseSnapshotStore("s3://" + bucket + "/tamp?region=test&endpoint=" + server.URL)
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	if err := blob.Check(t.Context(), open("right")); err != nil {
		t.Error(err)
	}
	err := (&node{ctx: t.Context()}).startHost("a", t.TempDir(), hosting{snapshots: open("wrong")})
	if err == nil || !strings.Contains(err.Error(), "create the bucket") {
		t.Errorf("got %v", err)
	}
}
