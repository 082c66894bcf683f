//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/pkg/client"
)

const (
	// leaseTime is short, so that even brief faults cause failovers.
	leaseTime = "4s"
	diskSize  = "64m"
)

// cluster holds the processes of a run, and the client that drives them.
type cluster struct {
	*totals
	dir, tamp string
	network   *network
	// addresses are those of the NATS nodes.
	addresses       []string
	nodes, services []*process
	owners          []*owner
	closed          []closedStore
	// smallDisk holds the stores of one owner and one executor, if it could be mounted.
	smallDisk string

	nc     *nats.Conn
	client *client.Client
}

// closedStore is a store that no process has open, with the content that it must keep.
type closedStore struct {
	kind    demo.Kind
	path    string
	content demo.Content
}

// start starts three NATS nodes and two of each service, and connects the client.
func (c *cluster) start(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	c.network = newNetwork()
	disks := []string{filepath.Join(c.dir, "small"), filepath.Join(c.dir, "large")}
	if err := errors.Join(os.Mkdir(disks[0], 0o700), os.Mkdir(disks[1], 0o700), c.startNATS(self)); err != nil {
		return err
	}
	if err := syscall.Mount("tmpfs", disks[0], "tmpfs", 0, "size="+diskSize); err != nil {
		log.Printf("no disk will be filled, since none can be mounted: %v", err)
	} else {
		c.smallDisk = disks[0]
	}
	for i, disk := range disks {
		stores := filepath.Join(disk, "closed")
		o := &owner{totals: c.totals, dir: filepath.Join(disk, "open")}
		c.owners = append(c.owners, o)
		name := func(role string) string { return fmt.Sprint(role, "-", i) }
		if err := errors.Join(
			c.createClosedStores(ctx, stores),
			c.serve(name("planner"), nil, c.tamp, "serve", "planner", "--lease", leaseTime, "--compression", []string{"zstd", "snappy"}[i], "--server"),
			c.serve(name("tracker"), nil, c.tamp, "serve", "tracker", "--server"),
			c.serve(name("executor"), nil, c.tamp, "serve", "executor", "--id", name("executor"), "--lease", leaseTime, "--drain-timeout", "1s",
				"--data", filepath.Join(disk, "data"), "--store", "closed.stores="+stores+"/*", "--server"),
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

// createClosedStores makes a Pebble store and a bbolt file with garbage in dir, and
// records their content.
func (c *cluster) createClosedStores(ctx context.Context, dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	for _, kind := range []demo.Kind{demo.Pebble, demo.Bolt} {
		s := closedStore{kind: kind, path: filepath.Join(dir, string(kind))}
		err := demo.Bloat(ctx, kind, s.path, 2000)
		if err == nil {
			s.content, err = demo.Read(kind, s.path)
		}
		c.closed = append(c.closed, s)
		if err != nil {
			return err
		}
	}
	return nil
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
		p, err := c.spawn(nodeName(i), nil, append([]string{self, "nats", nodeName(i), filepath.Join(c.dir, nodeName(i)), free[i], free[3+i], routes[i]}, others...))
		if err != nil {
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
	p, err := c.spawn(name, onLine, append(argv, strings.Join(urls, ",")))
	if err == nil {
		c.services = append(c.services, p)
	}
	return err
}

// spawn starts a supervised process whose standard error goes to a log file.
func (c *cluster) spawn(name string, onLine func(string), argv []string) (*process, error) {
	file, err := os.Create(filepath.Join(c.dir, name+".log"))
	if err != nil {
		return nil, err
	}
	p := &process{name: name, argv: argv, log: file, onLine: onLine, done: make(chan struct{})}
	go p.supervise()
	return p, nil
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
	stopAll(c.nodes)
	if c.network != nil {
		c.network.close()
	}
	if c.smallDisk != "" {
		return syscall.Unmount(c.smallDisk, syscall.MNT_DETACH)
	}
	return nil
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
