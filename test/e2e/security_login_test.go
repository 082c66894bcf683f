//go:build unix

package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
)

// selfSigned makes a certificate for either end of a loopback connection, which is its own authority.
func selfSigned(t *testing.T) (cert, key string) {
	t.Helper()
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testutil.Must(t, err)
	template := &x509.Certificate{
		NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = "tamp test"
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	testutil.Must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	testutil.Must(t, err)
	dir := t.TempDir()
	return writeFile(t, dir, "cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}))),
		writeFile(t, dir, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})))
}

func (e env) with(more ...string) env { return append(e[:len(e):len(e)], more...) }

func serveAllWith(t *testing.T, flags ...string) (url string) {
	t.Helper()
	all := env{}.start(t, append([]string{"serve", "all", "--listen=127.0.0.1:0", "--log-level=debug"}, flags...)...)
	t.Cleanup(func() { requireNoSecret(t, all) })
	return all.awaitOutput(`listening on (\S+)`)
}

func TestPasswordsAndContexts(t *testing.T) {
	t.Parallel()
	url := serveAllWith(t, "--listen-user=ann", "--listen-password="+secret)
	at := env{"NATS_URL=" + url}
	at.run(t, 0, "status", "--user=ann", "--password="+secret)
	at.with("NATS_PASSWORD="+secret+"\n").run(t, 0, "status", "--user=ann")
	at.requireDenied(t, "refused the login", "status")
	at.requireDenied(t, "refused the login", "status", "--user=ann", "--password=wrong-"+secret)

	config := t.TempDir()
	writeFile(t, config, "nats/context/prod.json", fmt.Sprintf("\ufeff{\r\n"+`"url":%q,"user":"ann","password":%q,"nsc":""}`, url, secret))
	writeFile(t, config, "nats/context/edge.json", fmt.Sprintf(`{"url":%q,"jetstream_domain":"edge"}`, url))
	writeFile(t, config, "nats/context/torn.json", `{"password":`+secret)
	writeFile(t, config, "nats/context.txt", "prod\r\n")
	home := env{"XDG_CONFIG_HOME=" + config}
	home.run(t, 0, "status", "--context=prod") // over the invalid NATS_URL of every test
	home.with("NATS_URL=").run(t, 0, "status")
	// The selected context's login is not for a server that the user names.
	home.requireDenied(t, "refused the login", "status", "--server="+url)
	home.requireDenied(t, "refused the login", "status", "--context=prod", "--user=bob")
	home.run(t, 1, "status", "--context=edge").awaitOutput("jetstream_domain")
	home.run(t, 1, "status", "--context=staging").awaitOutput("nats context ls")
	requireNoSecret(t, home.run(t, 1, "status", "--context=torn"))
}

func TestTokensAndTLS(t *testing.T) {
	t.Parallel()
	cert, key := selfSigned(t)
	url := serveAllWith(t, "--listen-token="+secret+"\r\n", "--listen-tlscert="+cert, "--listen-tlskey="+key)
	at := env{"NATS_URL=" + url, "NATS_TOKEN=" + secret}
	at.run(t, 0, "status", "--tlsca="+cert)
	at.requireDenied(t, "--tlsca", "status")
	at.requireDenied(t, "refused the login", "status", "--tlsca="+cert, "--token=wrong-"+secret)
	at.requireDenied(t, "offers no TLS", "status", "--tlsca="+cert, "--server="+natstest.Single(t).URL())
}

func TestMutualTLS(t *testing.T) {
	t.Parallel()
	cert, key := selfSigned(t)
	clientCert, clientKey := selfSigned(t)
	url := serveAllWith(t, "--listen-tlscert="+cert, "--listen-tlskey="+key, "--listen-tlsca="+clientCert)
	at := env{"NATS_URL=" + url, "NATS_CA=" + cert}
	at.with("NATS_CERT="+clientCert, "NATS_KEY="+clientKey).run(t, 0, "status")
	at.requireDenied(t, "--tlscert", "status")
	at.requireDenied(t, "--tlscert", "status", "--tlscert="+cert, "--tlskey="+key)
}

func keyPair(t *testing.T, kind nkeys.PrefixByte) (pair nkeys.KeyPair, public, seed string) {
	t.Helper()
	pair, err := nkeys.CreatePair(kind)
	testutil.Must(t, err)
	public, err = pair.PublicKey()
	testutil.Must(t, err)
	raw, err := pair.Seed()
	testutil.Must(t, err)
	return pair, public, string(raw)
}

func TestNKeysAndCredentialsFiles(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	_, user, seed := keyPair(t, nkeys.PrefixByteUser)
	_, _, otherSeed := keyPair(t, nkeys.PrefixByteUser)
	seedFile := writeFile(t, dir, "user.nk", seed+"\r\n")
	at := env{"NATS_URL=" + natstest.Single(t, func(opts *server.Options) { opts.Nkeys = []*server.NkeyUser{{Nkey: user}} }).URL()}
	at.start(t, "serve", "planner", "--nkey="+seedFile)
	eventually(t, "a planner answers", func() bool {
		p := at.with("NATS_NKEY="+seedFile).start(t, "status")
		<-p.ended
		return p.cmd.ProcessState.Success()
	})
	at.requireDenied(t, "refused the login", "status", "--nkey="+writeFile(t, dir, "other.nk", otherSeed))
	at.run(t, 1, "status", "--creds="+seedFile).awaitOutput("use --nkey")

	operatorPair, operator, _ := keyPair(t, nkeys.PrefixByteOperator)
	accountPair, account, _ := keyPair(t, nkeys.PrefixByteAccount)
	_, system, _ := keyPair(t, nkeys.PrefixByteAccount)
	resolver := &server.MemAccResolver{}
	for _, name := range []string{account, system} {
		claims := jwt.NewAccountClaims(name)
		if name == account {
			claims.Limits.DiskStorage = jwt.NoLimit
			claims.Limits.MemoryStorage = jwt.NoLimit
		}
		token, err := claims.Encode(operatorPair)
		testutil.Must(t, err)
		testutil.Must(t, resolver.Store(name, token))
	}
	token, err := jwt.NewUserClaims(user).Encode(accountPair)
	testutil.Must(t, err)
	creds, err := jwt.FormatUserConfig(token, []byte(seed))
	testutil.Must(t, err)
	credsFile := writeFile(t, dir, "user.creds", strings.ReplaceAll(string(creds), "\n", "\r\n"))
	at = env{"NATS_URL=" + natstest.Single(t, func(opts *server.Options) {
		opts.TrustedKeys = []string{operator}
		opts.AccountResolver = resolver
		opts.SystemAccount = system
	}).URL()}
	at.with("NATS_CREDS="+credsFile).start(t, "serve", "executor", "--id=e1", "--no-tables").awaitOutput("ready")
	at.requireDenied(t, "refused the login", "status")
}

func TestServeAllRefusesAnOpenAddress(t *testing.T) {
	t.Parallel()
	// A name that cannot resolve, so that nothing listens even if the guard is broken.
	env{}.run(t, 1, "serve", "all", "--listen=tamp..invalid:0").awaitOutput("not a loopback address.*--listen-no-auth")
	env{}.run(t, 2, "serve", "all", "--listen=127.0.0.1:0", "--listen-user=ann").awaitOutput("need each other")
}

func TestMistakesGiveNoSecretAway(t *testing.T) {
	t.Parallel()
	address := strings.TrimPrefix(natstest.Single(t, func(opts *server.Options) { opts.Authorization = "other" }).URL(), "nats://")
	file := writeFile(t, t.TempDir(), "file", secret)
	mistakes := [][]string{{"--password=" + secret}, {"--tlscert=" + file, "--tlskey=" + secret}, {"--tlscert=" + file, "--tlskey=" + file}}
	for _, flag := range []string{"--creds=", "--nkey=", "--tlsca="} {
		mistakes = append(mistakes, []string{flag + secret}, []string{flag + file})
	}
	for _, login := range []string{secret, "ann:" + secret, "ann:hunter2/s3cret", "ann:hunter2://s3cret", "ann:hunter2,s3cret", "ann:hunter2%s3cret", "ann:hunter2@s3cret"} {
		mistakes = append(mistakes, []string{"--server=nats://" + login + "@" + address})
	}
	for _, flags := range mistakes {
		p := env{"NATS_URL=" + address}.start(t, append([]string{"status", "--json", "--log-level=debug"}, flags...)...)
		p.awaitOutput("tamp: ")
		<-p.ended
		requireNoSecret(t, p)
	}
}

func TestSecretsStayOutOfHintsRecordsAndTraces(t *testing.T) {
	t.Parallel()
	var exported output
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(&exported, r.Body) }))
	t.Cleanup(collector.Close)
	traced := env{"OTEL_SDK_DISABLED=false", "OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL, "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf", "OTEL_EXPORTER_OTLP_COMPRESSION=none"}
	data := t.TempDir()
	all := traced.start(t, "serve", "all", "--listen=127.0.0.1:0", "--log-level=debug", "--data="+data, "--listen-token="+secret,
		"--store=shop.orders="+bloatedStore(t, demo.Bolt, t.TempDir(), "a"))
	address := all.awaitOutput(`listening on nats://(\S+)`)
	login := []string{"--server=nats://" + secret + "@" + address, "--log-level=debug"}
	run := func(status int, args ...string) *process {
		t.Helper()
		p := traced.run(t, status, append(args, login...)...)
		requireNoSecret(t, p)
		return p
	}
	id := run(0, "compact", "--cluster", slowRate, "--detach").awaitOutput(`tamp watch (\w{26}) --server nats://` + address)
	run(3, "compact", "--database=shop").awaitOutput("--server nats://" + address)
	run(0, "cancel", id, "--json")
	requireNoSecret(t, all.signal(syscall.SIGTERM).awaitExit(0))

	var state output
	testutil.Must(t, fs.WalkDir(os.DirFS(data), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(os.DirFS(data), path)
		_, _ = state.Write(content)
		return err
	}))
	for what, content := range map[string]string{"traces": exported.String(), "stored state": state.String()} {
		equal(t, "the operation is in the "+what, strings.Contains(content, id), true)
		equal(t, "the secret is in the "+what, strings.Contains(content, secret), false)
	}
}
