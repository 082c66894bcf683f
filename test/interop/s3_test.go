package interop

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/blob"
	"github.com/tamp/tamp/internal/blob/blobtest"
	"github.com/tamp/tamp/internal/blob/s3"
	"github.com/tamp/tamp/pkg/store"
)

// serveS3 points every endpoint at a server of the test's own, and hides the machine's
// credentials. The server is a fake S3, for the requests that intercept does not take.
func serveS3(t *testing.T, intercept func(http.ResponseWriter, *http.Request) bool) {
	backend := s3mem.New()
	testutil.Must(t, backend.CreateBucket("bucket"))
	fake := gofakes3.New(backend).Server()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if intercept == nil || !intercept(w, r) {
			fake.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_ENDPOINT_URL", server.URL)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(t.TempDir(), "none"))
	t.Setenv("AWS_REGION", "test")
	setS3Keys(t, "id", "secret")
}

func setS3Keys(t *testing.T, id, secret string) {
	t.Setenv("AWS_ACCESS_KEY_ID", id)
	t.Setenv("AWS_SECRET_ACCESS_KEY", secret)
}

func openS3(t *testing.T, address string) blob.Store {
	t.Helper()
	s, err := s3.Open(address)
	testutil.Must(t, err)
	return s
}

func TestS3Addresses(t *testing.T) {
	serveS3(t, nil)
	for _, address := range []string{
		"", "bucket", "s3://", "file:///bucket", "s3://id:hidden@bucket", "s3://id:hidden/x@bucket", "s3://localhost:9000/bucket",
		"s3://bucket/../a", "s3://bucket/a//b", "s3://bucket?secret=hidden", "s3://bucket?region=a&region=b", "s3://bucket?region=a/b",
		"s3://bucket?endpoint=ftp://localhost", "s3://bucket?endpoint=http://id:hidden@localhost", "s3://bucket?endpoint=localhost/a",
	} {
		if _, err := s3.Open(address); !errors.Is(err, store.CodeInvalid) || strings.Contains(err.Error(), "hidden") {
			t.Errorf("%q gave %v, want an invalid error without the secret", address, err)
		}
	}
	t.Setenv("AWS_ENDPOINT_URL_S3", "http://localhost:1/")
	for address, want := range map[string]string{
		"S3://bucket":                           "s3://bucket/ at http://localhost:1",
		"s3://bucket/a/b/?endpoint=localhost:2": "s3://bucket/a/b/ at https://localhost:2",
	} {
		if got := openS3(t, address).String(); got != want {
			t.Errorf("%q is %q, want %q", address, got, want)
		}
	}
}

func TestS3EachSourceOfCredentialsSignsRequests(t *testing.T) {
	var signature atomic.Value
	serveS3(t, func(w http.ResponseWriter, r *http.Request) bool {
		if r.PostFormValue("WebIdentityToken") != "token" || r.PostFormValue("RoleArn") != "role" {
			signature.Store(r.Header.Get("Authorization"))
			return false
		}
		fmt.Fprint(w, `<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/">
			<AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>web</AccessKeyId><SecretAccessKey>s</SecretAccessKey>
			</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`)
		return true
	})
	signsAs := func(id string) {
		_, err := openS3(t, "s3://bucket?region=north").List(t.Context())
		testutil.Must(t, err)
		if got := fmt.Sprint(signature.Load()); !strings.Contains(got, "Credential="+id+"/") || !strings.Contains(got, "/north/") {
			t.Errorf("want %s, got %q", id, got)
		}
	}
	setFile := func(variable, content string) {
		t.Setenv(variable, filepath.Join(t.TempDir(), "file"))
		testutil.Must(t, os.WriteFile(os.Getenv(variable), []byte(content), 0o600))
	}
	for _, id := range []string{"half", ""} {
		setS3Keys(t, id, "")
		if _, err := s3.Open("s3://bucket"); !errors.Is(err, store.CodeInvalid) {
			t.Errorf("without credentials: got %v, want an invalid error", err)
		}
	}
	setFile("AWS_SHARED_CREDENTIALS_FILE", "\ufeff[default]\r\naws_access_key_id = file\r\naws_secret_access_key = s\r\n")
	signsAs("file")
	setFile("AWS_WEB_IDENTITY_TOKEN_FILE", "token\n")
	t.Setenv("AWS_ROLE_ARN", "role")
	signsAs("web")
	setS3Keys(t, "variable", "s")
	signsAs("variable")
}

func TestS3OnlyAnAbsentKeyIsNotFound(t *testing.T) {
	serveS3(t, func(w http.ResponseWriter, r *http.Request) bool {
		switch path := r.URL.Path; {
		case strings.HasPrefix(path, "/proxy"), path == "/bucket/hidden" && r.Method == http.MethodGet:
			http.NotFound(w, r)
		case path == "/bucket/denied":
			w.WriteHeader(http.StatusForbidden)
		case path == "/bucket/silent":
			<-r.Context().Done()
		case path == "/bucket/cut":
			w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
			w.Header().Set("Content-Length", "10")
		default:
			return false
		}
		return true
	})
	testutil.Must(t, openS3(t, "s3://bucket").Put(t.Context(), "hidden", strings.NewReader("x"), 1))
	for path, want := range map[string]store.Code{
		"bucket/absent": store.CodeNotFound, "bucket/denied": store.CodePermission, "bucket/hidden": store.CodeUnavailable,
		"bucket/cut": store.CodeUnavailable, "bucket/silent": store.CodeUnavailable,
		"proxy/a": store.CodeUnavailable, "missing/a": store.CodeUnavailable,
	} {
		bucket, name, _ := strings.Cut(path, "/")
		s := openS3(t, "s3://"+bucket).(blob.Guarded)
		if name == "silent" {
			s.StallTimeout = 100 * time.Millisecond
		}
		if err := s.Get(t.Context(), name, io.Discard); store.CodeOf(err) != want {
			t.Errorf("%s: got %v, want %s", path, err, want)
		}
	}
}

func TestS3PrefixesAreApart(t *testing.T) {
	serveS3(t, nil)
	testutil.Must(t, openS3(t, "s3://bucket/ab").Put(t.Context(), "c", strings.NewReader("x"), 1))
	if objects, err := openS3(t, "s3://bucket/a").List(t.Context()); err != nil || len(objects) != 0 {
		t.Errorf("got %v, %v; want no objects", objects, err)
	}
}

func TestS3ALargeUploadTakesOnePartOfMemoryAndOutlivesAFailedRequest(t *testing.T) {
	const size = 200 << 20
	const partSize = 8 << 20
	var received atomic.Int64
	var failed atomic.Bool
	serveS3(t, func(w http.ResponseWriter, r *http.Request) bool {
		switch {
		case r.Method == http.MethodPut:
			if n, _ := io.Copy(io.Discard, r.Body); failed.CompareAndSwap(false, true) {
				w.WriteHeader(http.StatusServiceUnavailable)
			} else {
				received.Add(n)
			}
		case r.URL.Query().Has("uploadId"):
			fmt.Fprint(w, "<CompleteMultipartUploadResult><Bucket>bucket</Bucket></CompleteMultipartUploadResult>")
		default:
			return false
		}
		return true
	})
	var pieces []io.Reader
	for piece := make([]byte, 1<<20); len(pieces) < size>>20; {
		pieces = append(pieces, bytes.NewReader(piece))
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	testutil.Must(t, openS3(t, "s3://bucket").Put(t.Context(), "large", io.MultiReader(pieces...), size))
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; received.Load() != size || allocated > 3*partSize {
		t.Errorf("sent %d bytes, and allocated %d; want 200 MiB sent and at most three parts allocated", received.Load(), allocated)
	}
}

func TestS3KeepsTheContract(t *testing.T) {
	serveS3(t, nil) // This hides the machine's credentials. Each subtest has its own server.
	blobtest.Run(t, onS3)
}

// onS3 returns a store in a new fake S3 server.
func onS3(t *testing.T) blobtest.Fixture {
	backend := s3mem.New()
	testutil.Must(t, backend.CreateBucket("bucket"))
	handler := gofakes3.New(backend).Server()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	s, err := s3.Open("s3://bucket/some/prefix?region=test&endpoint=" + server.URL)
	testutil.Must(t, err)
	return blobtest.Fixture{T: t, Store: s, Leftovers: func() int {
		listed := httptest.NewRecorder()
		for _, target := range []string{"/bucket", "/bucket?uploads"} {
			handler.ServeHTTP(listed, httptest.NewRequest(http.MethodGet, target, nil))
		}
		return strings.Count(listed.Body.String(), "<Key>")
	}}
}
