// Package etcdtest runs real etcd clusters on loopback, for the tests in test/programs and
// for the benchmarks.
package etcdtest

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/tamp/tamp/internal/base/wait"
)

// startCommand starts a member in its directory, as the manual's recipes do.
const startCommand = `sh etcd.sh >>etcd.log 2>&1 & echo $! >etcd.pid`

// Installations returns the directories in TAMP_TEST_ETCD. Each holds an etcd and its etcdctl.
func Installations() []string { return filepath.SplitList(os.Getenv("TAMP_TEST_ETCD")) }

// Version returns the version of the etcd in an installation.
func Version(installation string) (string, error) {
	out, err := exec.Command(filepath.Join(installation, "etcd"), "--version").Output()
	first, _, _ := strings.Cut(string(out), "\n")
	return strings.TrimPrefix(first, "etcd Version: "), err
}

// Options describe a cluster.
type Options struct {
	// Installation holds the programs, and Dir gets a directory for each member.
	Installation, Dir string
	Members           int
	// Flags are given to every member.
	Flags []string
	// TLS, if set, makes the client URLs https. It is the configuration of the cluster's own clients.
	TLS *tls.Config
	// Advertise, if set, is the client URL that every member advertises in place of its own.
	Advertise string
}

// Member is one etcd process. Its directory holds etcd.sh, etcd.pid, etcd.log and data.
type Member struct {
	Name, Dir, URL, PeerURL string
	// Client talks to this member alone.
	Client *clientv3.Client
}

// Cluster is a running etcd cluster.
type Cluster struct {
	Options Options
	Members []*Member
}

// Start runs a cluster, and waits until each member serves reads. The caller must close it.
func Start(ctx context.Context, opts Options) (*Cluster, error) {
	c := &Cluster{Options: opts}
	if err := c.start(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context) error {
	for range c.Options.Members {
		if _, err := c.newMember(); err != nil {
			return err
		}
	}
	for _, m := range c.Members {
		if err := c.launch(m, "new"); err != nil {
			return err
		}
	}
	for _, m := range c.Members {
		err := Retry(ctx, func(ctx context.Context) error {
			_, err := m.Client.Get(ctx, "health")
			return err
		})
		if err != nil {
			log, _ := os.ReadFile(filepath.Join(m.Dir, "etcd.log"))
			return fmt.Errorf("%s did not start: %w\n%s", m.Name, err, log)
		}
	}
	return nil
}

// AddLearner starts one more member, which has no vote.
func (c *Cluster) AddLearner(ctx context.Context) error {
	m, err := c.newMember()
	if err != nil {
		return err
	}
	// etcd refuses a new member until the others have been connected for a while.
	err = Retry(ctx, func(ctx context.Context) error {
		_, err := c.Members[0].Client.MemberAddAsLearner(ctx, []string{m.PeerURL})
		return err
	})
	if err != nil {
		return err
	}
	if err := c.launch(m, "existing"); err != nil {
		return err
	}
	return Retry(ctx, func(ctx context.Context) error {
		_, err := m.Client.Status(ctx, m.URL)
		return err
	})
}

// newMember adds a member that does not run yet.
func (c *Cluster) newMember() (*Member, error) {
	client, errClient := FreeAddress()
	peer, errPeer := FreeAddress()
	name := "m" + strconv.Itoa(len(c.Members)+1)
	m := &Member{Name: name, Dir: filepath.Join(c.Options.Dir, name), URL: "http://" + client, PeerURL: "http://" + peer}
	if c.Options.TLS != nil {
		m.URL = "https://" + client
	}
	err := errors.Join(errClient, errPeer, os.Mkdir(m.Dir, 0o700))
	if err != nil {
		return nil, err
	}
	if m.Client, err = c.Connect(m.URL); err != nil {
		return nil, err
	}
	c.Members = append(c.Members, m)
	return m, nil
}

// launch writes a member's script and runs it. state is new or existing.
func (c *Cluster) launch(m *Member, state string) error {
	var peers []string
	for _, each := range c.Members {
		peers = append(peers, each.Name+"="+each.PeerURL)
	}
	advertised := m.URL
	if c.Options.Advertise != "" {
		advertised = c.Options.Advertise
	}
	script := fmt.Sprintf("exec '%s/etcd' --name %s --data-dir data --initial-cluster %s --initial-cluster-state %s --logger zap "+
		"--listen-peer-urls %[5]s --initial-advertise-peer-urls %[5]s --listen-client-urls %s --advertise-client-urls %s %s\n",
		c.Options.Installation, m.Name, strings.Join(peers, ","), state,
		m.PeerURL, m.URL, advertised, strings.Join(c.Options.Flags, " "))
	if err := os.WriteFile(filepath.Join(m.Dir, "etcd.sh"), []byte(script), 0o600); err != nil {
		return err
	}
	return m.Start()
}

// Start runs the member's process in the background.
func (m *Member) Start() error {
	start := exec.Command("sh", "-c", startCommand)
	start.Dir = m.Dir
	return start.Run()
}

// Signal sends a signal to the member's process.
func (m *Member) Signal(signal os.Signal) error {
	content, err := os.ReadFile(filepath.Join(m.Dir, "etcd.pid"))
	if err != nil {
		return err
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(content)))
	if err != nil {
		return err
	}
	process, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	return process.Signal(signal)
}

// Kill ends the member's process, and forgets its id, which another process may get.
func (m *Member) Kill() error {
	return errors.Join(m.Signal(syscall.SIGKILL), os.Remove(filepath.Join(m.Dir, "etcd.pid")))
}

// Connect returns a client of the given URLs.
func (c *Cluster) Connect(urls ...string) (*clientv3.Client, error) {
	return clientv3.New(clientv3.Config{Endpoints: urls, TLS: c.Options.TLS, Logger: zap.NewNop()})
}

// URLs returns the members' client URLs.
func (c *Cluster) URLs() []string {
	var urls []string
	for _, m := range c.Members {
		urls = append(urls, m.URL)
	}
	return urls
}

// Close kills every member. It ignores those that have ended already.
func (c *Cluster) Close() {
	for _, m := range c.Members {
		_ = m.Client.Close()
		_ = m.Kill()
	}
}

// givenAddresses holds what FreeAddress has returned. The system may offer a port again
// before the member that got it has started.
var givenAddresses sync.Map

// FreeAddress returns a loopback address at which nothing listens.
func FreeAddress() (string, error) {
	for {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return "", err
		}
		address := listener.Addr().String()
		if err := listener.Close(); err != nil {
			return "", err
		}
		if _, given := givenAddresses.LoadOrStore(address, true); !given {
			return address, nil
		}
	}
}

// Retry calls try until it succeeds, for up to a minute, and gives each call five seconds.
func Retry(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		tryCtx, cancel := context.WithTimeout(ctx, 5*time.Second)
		err := try(tryCtx)
		cancel()
		if err == nil || wait.Sleep(ctx, 100*time.Millisecond) != nil {
			return err
		}
	}
}
