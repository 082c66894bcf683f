//go:build unix

package programs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/test/etcdtest"
)

// rootPassword has a colon, which also separates a user from its password.
const rootPassword = "correct:horse"

// runWithTLS starts three members that ask for a client certificate. It leaves the files that
// the manual names in the shell's directory. One self-signed certificate serves as all of them.
func (e *etcdRig) runWithTLS() {
	t := e.t
	t.Helper()
	key := testutil.Value(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "test"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	certificate := testutil.Value(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))(t)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: testutil.Value(x509.MarshalPKCS8PrivateKey(key))(t)})
	e.write("ca.pem", string(certPEM))
	e.write("client.pem", string(certPEM))
	e.write("client-key.pem", string(keyPEM))

	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{testutil.Value(tls.X509KeyPair(certPEM, keyPEM))(t)}}
	config.RootCAs.AppendCertsFromPEM(certPEM)
	e.run(etcdtest.Options{Members: 3, TLS: config, Flags: []string{
		"--client-cert-auth", "--bcrypt-cost=4", "--trusted-ca-file", filepath.Join(e.dir, "ca.pem"),
		"--cert-file", filepath.Join(e.dir, "client.pem"), "--key-file", filepath.Join(e.dir, "client-key.pem"),
	}})
}

// requireLogin creates the user root, and a user viewer without any role.
func (e *etcdRig) requireLogin(etcdctl shell) {
	e.t.Helper()
	e.write("root-password", rootPassword+"\n")
	testutil.Value(e.client().UserAdd(e.t.Context(), "root", rootPassword))(e.t)
	etcdctl.with("ETCDCTL_ENDPOINTS=" + e.url()).script("etcdctl user add viewer:viewing; etcdctl auth enable")
}

func TestEtcdWithClientCertificatesAndALogin(t *testing.T) {
	onEveryEtcd(t, func(_ *testing.T, e *etcdRig) {
		e.runWithTLS()
		e.bloat()
		e.compact(1).prints("give --cacert")
		e.compact(1, "--cacert", "ca.pem").prints("--cert and --key")
		e.tamp(1, "inspect", "--etcd", strings.Replace(e.url(), "https", "http", 1)).prints("https://")
		e.tamp(0, "inspect", "--etcd", e.url(), "--insecure-skip-tls-verify", "--cert", "client.pem", "--key", "client-key.pem")
		// A flag overrides its variable, and a URL without a scheme follows the TLS flags.
		e.with("ETCDCTL_CACERT=missing.pem").tamp(0, "inspect", "--etcd", strings.TrimPrefix(e.url(), "https://"),
			"--cacert", "ca.pem", "--cert", "client.pem", "--key", "client-key.pem").prints(`(?s)( 2\.1 GB.*){3}`)

		e.requireLogin(e.with("ETCDCTL_CACERT=ca.pem", "ETCDCTL_CERT=client.pem", "ETCDCTL_KEY=client-key.pem"))
		e.script(e.recipe("TLS and logins", "sh", e.Members[0]))
		e.wantDefragmentations(3)
	})
}

func TestEtcdGetsOnlyItsOwnLogin(t *testing.T) {
	onEveryEtcd(t, func(t *testing.T, e *etcdRig) {
		e.run(etcdtest.Options{Members: 1, Flags: []string{"--bcrypt-cost=4"}})
		e.requireLogin(e.shell)
		job := []string{"compact", "--etcd", e.url(), "--mode", "optimize", "--log-level", "debug"}
		run := func(s shell, status int, flags ...string) *process {
			t.Helper()
			p := s.tamp(status, append(job, flags...)...)
			if strings.Contains(p.output(), "horse") {
				t.Errorf("%s printed this, want no password:\n%s", p.cmd, p.output())
			}
			return p
		}
		// These logins would pass if they reached etcd.
		forNATS := e.with("TAMP_USER=root", "TAMP_PASSWORD="+rootPassword, "NATS_USER=root", "NATS_PASSWORD="+rootPassword)
		run(forNATS, 1).prints("etcd asks for a login")
		run(forNATS, 2, "--user", "root").prints("has no password")
		run(e.shell, 1, "--user", "root:wrong horse", "--json").prints("etcd refused the login", `"code": ?"permission"`)
		run(e.shell, 1, "--user", "viewer:viewing").prints("the root role")
		e.wantDefragmentations(0)

		run(e.shell, 0, "--user", "root:"+rootPassword)
		run(e.shell, 0, "--user", "root", "--password", rootPassword)
		run(e.with("ETCDCTL_USER=root:"+rootPassword), 0, "--verify")
		e.wantDefragmentations(3)
		e.tamp(0, "inspect", "--etcd", e.url(), "--user", "root:"+rootPassword).prints("m1")
	})
}
