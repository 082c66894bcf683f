// Pebble is a service that keeps its shards in Pebble, and lets a tamp cluster
// compact them while they serve. It takes commands on its standard input:
//
//	$ go run ./examples/pebble -dir /tmp/shop
//	open eu
//	set eu greeting hello
//	get eu greeting
//	close eu
//
// It works with NATS down. Once `tamp serve all` runs, `tamp compact --database
// shop` compacts the shards that are open. Ctrl-C shuts it down.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/services/executor"
)

func main() {
	url := flag.String("server", nats.DefaultURL, "the cluster's NATS servers")
	dir := flag.String("dir", "shop", "the directory of the shards")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *url, *dir, lines(os.Stdin), os.Stdout); err != nil {
		log.Fatal(err) //nolint:gocritic // the exit makes stop needless
	}
}

// lines sends each line of r to the returned channel.
func lines(r io.Reader) <-chan string {
	read := make(chan string)
	go func() {
		for scanner := bufio.NewScanner(r); scanner.Scan(); {
			read <- scanner.Text()
		}
	}()
	return read
}

// run answers each command with one line, until ctx ends.
func run(ctx context.Context, url, dir string, commands <-chan string, answers io.Writer) error {
	// With these options NATS may be down, now or later, for any length of time.
	nc, err := nats.Connect(url, nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1))
	if err != nil {
		return err
	}
	defer nc.Close()
	exec, err := executor.New(nc, executor.Config{Name: "shop-1", Logger: slog.Default()})
	if err != nil {
		return err
	}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		if err := exec.Run(ctx); err != nil {
			slog.Error("serving on without compactions", "error", err)
		}
	}()

	s := &service{dir: dir, exec: exec, shards: map[string]*openShard{}}
	for {
		select {
		case command := <-commands:
			answer, err := s.do(ctx, strings.Fields(command))
			if err != nil {
				answer = "error: " + err.Error()
			}
			fmt.Fprintln(answers, answer)
		case <-ctx.Done():
			// Run reports how its job ended, which needs the connection to NATS.
			<-stopped
			for _, shard := range s.shards {
				err = errors.Join(err, shard.close())
			}
			return err
		}
	}
}

// service holds the open shards, and the executor that compacts them.
type service struct {
	dir    string
	exec   *executor.Executor
	shards map[string]*openShard
}

// openShard is a database, and tamp's handle on it.
type openShard struct {
	db       *pebble.DB
	attached *lsm.Shard
}

// close ends tamp's calls on the database, and then closes it.
func (o *openShard) close() error {
	return errors.Join(o.attached.Close(), o.db.Close())
}

// bucket returns the name under which the cluster knows a shard.
func bucket(shard string) executor.Bucket {
	return executor.Bucket{Database: "shop", Table: "orders", Name: shard}
}

// do runs one command, and returns its answer.
func (s *service) do(ctx context.Context, words []string) (string, error) {
	errUsage := errors.New("say open SHARD, set SHARD KEY VALUE, get SHARD KEY or close SHARD")
	if len(words) < 2 {
		return "", errUsage
	}
	verb := words[0]
	name := words[1]
	args := words[2:]
	switch shard := s.shards[name]; {
	case verb == "open" && shard == nil:
		return "ok", s.open(name)
	case verb == "open":
		return "ok", nil
	case shard == nil:
		return "", fmt.Errorf("shard %q is not open; open it first", name)
	case verb == "close":
		return "ok", s.close(ctx, name)
	case verb == "set" && len(args) == 2:
		return "ok", shard.db.Set([]byte(args[0]), []byte(args[1]), pebble.Sync)
	case verb == "get" && len(args) == 1:
		value, closer, err := shard.db.Get([]byte(args[0]))
		if err != nil {
			return "", err
		}
		answer := string(value)
		return answer, closer.Close()
	}
	return "", errUsage
}

// open opens a shard's database, attaches tamp to it, and offers it to the cluster.
func (s *service) open(name string) error {
	if strings.ContainsAny(name, `./\`) {
		return fmt.Errorf("%q is no name for a shard; leave out dots and slashes", name)
	}
	// Prepare comes last, after every option of your own.
	opts := lsm.Prepare(&pebble.Options{MemTableSize: 16 << 20})
	db, err := pebble.Open(filepath.Join(s.dir, name), opts)
	if err != nil {
		return err
	}
	shard, err := lsm.Attach(db, opts)
	if err == nil {
		err = s.exec.Add(bucket(name), shard)
	}
	if err != nil {
		return errors.Join(err, db.Close())
	}
	s.shards[name] = &openShard{db: db, attached: shard}
	return nil
}

// close takes a shard away from the cluster, and closes it.
func (s *service) close(ctx context.Context, name string) error {
	// Remove takes the shard from the executor, so that it gets no more work.
	if err := s.exec.Remove(ctx, bucket(name)); err != nil {
		return err
	}
	shard := s.shards[name]
	delete(s.shards, name)
	return shard.close()
}
