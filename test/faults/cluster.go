//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/pkg/client"
)

// leaseTime is short, so that even brief faults cause failovers.
const leaseTime = "4s"

// cluster holds the processes of a run, and the client that drives them.
type cluster struct {
	*totals
	dir, tamp string
	// only, if set, names the one restarter that runs, without NATS or any service.
	only string
	// mountRefusal says why the run has no mount namespace of its own. It then mounts nothing.
	mountRefusal error
	network      *network
	// addresses are those of the NATS nodes.
	addresses       []string
	nodes, services []*process
	owners          []*ledger
	restarters      []*restarter
	closed          []closedStore

	disks disks
	// fillable names the processes whose disks can be filled.
	fillable    []string
	canCutPower bool

	nc     *nats.Conn
	client *client.Client
}

// closedStore is a store that no process has open, with the content that it must keep.
type closedStore struct {
	kind    demo.Kind
	path    string
	content demo.Content
}

// start starts three NATS nodes, two of each service and the restarters, and connects the client.
func (c *cluster) start(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	c.network = newNetwork()
	names := slices.Sorted(maps.Keys(methods))
	small := []string{"executor-0", "owner-0"}
	large := []string{"executor-1", "owner-1", nodeName(0), nodeName(1), nodeName(2)}
	if err := c.createDisks(small, slices.Concat(large, names)); err != nil {
		return err
	}
	if err := errors.Join(c.startNATS(self), c.startRestarters(names)); err != nil {
		return err
	}
	for i := range 2 {
		name := func(role string) string { return fmt.Sprint(role, "-", i) }
		executorDir := c.disks[name("executor")].dir
		stores := filepath.Join(executorDir, "closed")
		o := newLedger(c.totals, filepath.Join(c.disks[name("owner")].dir, "open"))
		c.owners = append(c.owners, o)
		if err := errors.Join(
			c.createClosedStores(ctx, stores),
			c.serve(name("planner"), nil, c.tamp, "serve", "planner", "--lease", leaseTime, "--compression", []string{"zstd", "snappy"}[i], "--server"),
			c.serve(name("tracker"), nil, c.tamp, "serve", "tracker", "--server"),
			c.serve(name("executor"), nil, c.tamp, "serve", "executor", "--id", name("executor"), "--lease", leaseTime, "--drain-timeout", "1s",
				"--data", filepath.Join(executorDir, "data"), "--store", "closed.stores="+stores+"/*", "--server"),
			c.serve(name("owner"), o.handleLine, self, "owner", name("owner"), o.dir),
		); err != nil {
			return err
		}
	}
	if c.nc, err = nats.Connect(strings.Join(c.addresses, ","), nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), fastReconnect()); err != nil {
		return err
	}
	c.client, err = client.New(c.nc)
	return err
}

// createDisks makes a small or a large disk for each named process.
func (c *cluster) createDisks(small, large []string) (err error) {
	c.disks = disks{}
	for _, name := range slices.Concat(small, large) {
		c.disks[name] = &disk{dir: filepath.Join(c.dir, name), small: slices.Contains(small, name)}
		if err := os.Mkdir(c.disks[name].dir, 0o700); err != nil {
			return err
		}
	}
	if c.mountRefusal != nil {
		log.Printf("no power will be cut and no disk filled, since nothing can be mounted: %v", c.mountRefusal)
	} else {
		c.canCutPower, err = c.disks.mount()
	}
	c.fillable = slices.DeleteFunc(small, func(name string) bool { return !c.disks[name].mounted })
	return err
}

// startRestarters starts a restarter for each named method.
func (c *cluster) startRestarters(names []string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	for _, name := range names {
		r := &restarter{ledger: newLedger(c.totals, c.disks[name].dir)}
		r.process = &process{name: name, argv: []string{self, "restarter", name, r.path()}, onLine: r.handleLine}
		r.process.onErrorExit = func() {
			c.reportLoss("%s has failed, want it to open, write and compact its store; see %[1]s.log", name)
		}
		if err := c.spawn(r.process); err != nil {
			return err
		}
		c.restarters = append(c.restarters, r)
	}
	return nil
}

// settle waits until every store exists, and makes the disks durable. The run itself syncs nothing
// that it creates, and bbolt does not survive a power cut while it creates a file.
func (c *cluster) settle(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	var err error
	for _, o := range c.owners {
		err = errors.Join(err, o.await(ctx, func() bool { return len(o.acknowledged) == 2 }))
	}
	for _, r := range c.restarters {
		err = errors.Join(err, r.await(ctx, func() bool { return len(r.acknowledged) == 1 }))
	}
	return errors.Join(err, c.disks.sync())
}

// createClosedStores makes a Pebble store and a bbolt file with garbage in dir, and records their
// content. It makes them elsewhere and copies them, because demo.Bloat has Pebble reserve more
// space for its logs than a small disk has.
func (c *cluster) createClosedStores(ctx context.Context, dir string) error {
	draft, err := os.MkdirTemp(c.dir, "draft-")
	if err != nil {
		return err
	}
	for _, kind := range []demo.Kind{demo.Pebble, demo.Bolt} {
		path := filepath.Join(draft, string(kind))
		if err := demo.Bloat(ctx, kind, path, 2000); err != nil {
			return err
		}
		content, err := demo.Read(kind, path)
		if err != nil {
			return err
		}
		c.closed = append(c.closed, closedStore{kind: kind, path: filepath.Join(dir, string(kind)), content: content})
	}
	return errors.Join(os.CopyFS(dir, os.DirFS(draft)), os.RemoveAll(draft))
}

// freeAddresses returns n different loopback addresses on which nothing listens.
func freeAddresses(n int) (addresses []string, err error) {
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close() //nolint:errcheck // held until all differ
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}

func nodeName(i int) string { return fmt.Sprint("nats-", i) }

// startNATS starts three nodes whose routes pass through c.network. The program at self
// runs them.
func (c *cluster) startNATS(self string) error {
	free, err := freeAddresses(6)
	if err != nil {
		return err
	}
	c.addresses = free[:3]
	routes := make([]string, 3)
	for i := range routes {
		if routes[i], err = c.network.link("", nodeName(i), free[3+i]); err != nil {
			return err
		}
	}
	for i := range routes {
		others := slices.Delete(slices.Clone(routes), i, i+1)
		name := nodeName(i)
		p := &process{name: name, argv: append([]string{self, "nats", name, c.disks[name].dir, free[i], free[3+i], routes[i]}, others...)}
		if err := c.spawn(p); err != nil {
			return err
		}
		c.nodes = append(c.nodes, p)
	}
	return nil
}

// serve starts a service. It adds the URLs of the service's own links to NATS as the last
// argument, so that the service can be cut off alone.
func (c *cluster) serve(name string, onLine func(string), argv ...string) error {
	var urls []string
	for i, address := range c.addresses {
		link, err := c.network.link(name, nodeName(i), address)
		if err != nil {
			return err
		}
		urls = append(urls, "nats://"+link)
	}
	p := &process{name: name, argv: append(argv, strings.Join(urls, ",")), onLine: onLine}
	err := c.spawn(p)
	if err == nil {
		c.services = append(c.services, p)
	}
	return err
}

// spawn starts a supervised process whose standard error goes to a log file.
func (c *cluster) spawn(p *process) (err error) {
	p.log, err = os.Create(filepath.Join(c.dir, p.name+".log"))
	if err != nil {
		return err
	}
	p.done = make(chan struct{})
	go p.supervise()
	return nil
}

func stopAll(processes []*process) {
	var all sync.WaitGroup
	for _, p := range processes {
		all.Go(p.stop)
	}
	all.Wait()
}

func (c *cluster) close() error {
	if c.nc != nil {
		c.nc.Close()
	}
	stopAll(c.services)
	stopAll(c.processes())
	if c.network != nil {
		c.network.close()
	}
	return c.disks.unmount()
}

// runNATS runs one NATS node until ctx ends. Its arguments are a name, a directory, the
// addresses on which to listen for clients and for routes, the address at which the other
// nodes reach this one, and the addresses of the other nodes.
func runNATS(ctx context.Context, args []string) error {
	port := func(address string) int {
		number, _ := strconv.Atoi(address[strings.LastIndex(address, ":")+1:])
		return number
	}
	opts := &server.Options{
		ServerName: args[0], StoreDir: args[1], Host: "127.0.0.1", Port: port(args[2]), JetStream: true, SyncAlways: true, NoSigs: true, Logtime: true,
		Cluster: server.ClusterOpts{
			Name: "faults", Host: "127.0.0.1", Port: port(args[3]), Advertise: args[4], NoAdvertise: true,
			Compression: server.CompressionOpts{Mode: server.CompressionOff},
		},
	}
	for _, other := range args[5:] {
		opts.Routes = append(opts.Routes, &url.URL{Scheme: "nats-route", Host: other})
	}
	node, err := server.NewServer(opts)
	if err != nil {
		log.Print(err)
		return err
	}
	node.ConfigureLogger()
	node.Start()
	<-ctx.Done()
	node.Shutdown()
	return nil
}
