// Package s3 is a blob.Store in a bucket of Amazon S3, or of a server that speaks its protocol.
package s3

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/tamp/tamp/internal/blob"
	"github.com/tamp/tamp/pkg/store"
)

const (
	stallTimeout = time.Minute
	maxAttempts  = 4
	// maxPrefix leaves room for a slash and the longest name in a key of 1024 bytes.
	maxPrefix = 511
)

var regionPattern = regexp.MustCompile(`^[A-Za-z0-9_-]{0,64}$`)

// Open takes s3://BUCKET/PREFIX?endpoint=URL&region=NAME, of which only the bucket is
// needed. It makes no request, and never creates the bucket.
//
// The endpoint is otherwise AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL or Amazon's, and the
// region AWS_REGION, AWS_DEFAULT_REGION or what the server says. Credentials come from
// the first of AWS_ACCESS_KEY_ID, AWS_WEB_IDENTITY_TOKEN_FILE and the shared credentials
// file, and never from instance metadata.
func Open(rawURL string) (blob.Store, error) {
	at, err := parse(rawURL)
	if err != nil {
		return nil, err
	}
	creds, err := findCredentials(at.region)
	if err != nil {
		return nil, err
	}
	client, err := minio.NewCore(at.endpoint.Host, &minio.Options{
		Creds: creds, Secure: at.endpoint.Scheme == "https", Region: at.region, MaxRetries: maxAttempts,
	})
	if err != nil {
		return nil, invalid("%w", err)
	}
	return blob.Guarded{Backend: s3Bucket{at, client}, StallTimeout: stallTimeout}, nil
}

// location is a parsed S3 address.
type location struct {
	// prefix is empty or ends in a slash.
	name, prefix, region string
	endpoint             *url.URL
}

func (l location) String() string {
	return fmt.Sprintf("s3://%s/%s at %s", l.name, l.prefix, l.endpoint)
}

// invalid returns an error about the configuration. Never pass it a whole URL, which may
// hold a secret.
func invalid(format string, args ...any) error {
	return store.Errorf(store.CodeInvalid, "S3: "+format, args...)
}

// parse checks an S3 address, and completes it from the environment.
func parse(rawURL string) (at location, err error) {
	u, err := url.Parse(strings.TrimSpace(rawURL))
	if err != nil || u.Scheme != "s3" || u.Host == "" || u.Fragment != "" {
		return at, invalid("the address must look like s3://bucket/prefix")
	}
	if u.User != nil {
		return at, invalid("keep credentials out of the address; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	at.name = u.Host
	if s3utils.CheckValidBucketName(at.name) != nil || strings.Contains(at.name, ":") {
		return at, invalid("the address must start with a bucket's name; give a server as ?endpoint=https://host:port")
	}
	if prefix := strings.Trim(u.Path, "/"); prefix != "" {
		if blob.CheckName(prefix) != nil || len(prefix) > maxPrefix {
			return at, invalid("the prefix must be up to %d letters, digits and -_=. between single slashes, "+
				"with no dot after a slash", maxPrefix)
		}
		at.prefix = prefix + "/"
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return at, invalid("the parameters must look like ?endpoint=URL&region=NAME")
	}
	for key, values := range query {
		if key != "endpoint" && key != "region" || len(values) > 1 {
			return at, invalid("the parameter %.40q is unknown or repeated; there are endpoint and region", key)
		}
	}
	at.region = cmp.Or(query.Get("region"), os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
	if !regionPattern.MatchString(at.region) {
		return at, invalid("the region must be a name such as eu-west-1")
	}
	at.endpoint, err = endpointOf("s3", at.region, query.Get("endpoint"))
	return at, err
}

// endpointOf returns the URL of an AWS service: the given one, the environment's or else
// Amazon's.
func endpointOf(service, region, given string) (*url.URL, error) {
	amazon := service + "." + region + ".amazonaws.com"
	if strings.HasPrefix(region, "cn-") {
		amazon += ".cn"
	} else if region == "" {
		amazon = service + ".amazonaws.com"
	}
	text := cmp.Or(given, os.Getenv("AWS_ENDPOINT_URL_"+strings.ToUpper(service)), os.Getenv("AWS_ENDPOINT_URL"), amazon)
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(strings.TrimSuffix(text, "/"))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.Path+u.RawQuery+u.Fragment != "" {
		return nil, invalid("the %s endpoint must look like https://host:port, with no credentials or path", service)
	}
	return u, nil
}

// findCredentials chooses one source itself. The library's chain would hide a source's
// failure, and go on without a signature.
func findCredentials(region string) (*credentials.Credentials, error) {
	switch id, secret := os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY"); {
	case id != "" && secret != "":
		return credentials.NewStaticV4(id, secret, os.Getenv("AWS_SESSION_TOKEN")), nil
	case id != "" || secret != "":
		return nil, invalid("set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither")
	}
	if tokenFile := os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE"); tokenFile != "" {
		sts, err := endpointOf("sts", region, "")
		if err != nil {
			return nil, err
		}
		return credentials.New(&credentials.STSWebIdentity{
			STSEndpoint: sts.String(),
			RoleARN:     os.Getenv("AWS_ROLE_ARN"),
			GetWebIDTokenExpiry: func() (*credentials.WebIdentityToken, error) {
				token, err := os.ReadFile(tokenFile) // each time, since it is rotated
				return &credentials.WebIdentityToken{Token: strings.TrimSpace(string(token))}, err
			},
		}), nil
	}
	return sharedCredentials()
}

// sharedCredentials reads the shared credentials file.
func sharedCredentials() (*credentials.Credentials, error) {
	const ways = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_WEB_IDENTITY_TOKEN_FILE or AWS_SHARED_CREDENTIALS_FILE"
	file := os.Getenv("AWS_SHARED_CREDENTIALS_FILE")
	if file == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return nil, invalid("there are no credentials; %s", ways)
		}
		file = filepath.Join(home, ".aws", "credentials")
	}
	creds := credentials.NewFileAWSCredentials(file, "")
	// The parser's error is left out, because it quotes the line.
	if value, err := creds.GetWithContext(nil); err != nil || value.AccessKeyID == "" {
		return nil, invalid("found no credentials for the profile %q in %s; put them there, or %s",
			cmp.Or(os.Getenv("AWS_PROFILE"), "default"), file, ways)
	}
	return creds, nil
}
