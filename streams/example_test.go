package streams_test

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/app/natsserver"
	"github.com/tamp/tamp/streams"
)

func ExampleApply() {
	nc, stopNATS := startNATS()
	defer stopNATS()
	js, err := jetstream.New(nc)
	check(err)
	ctx := context.Background()
	check(streams.Apply(ctx, js, streams.Options{Memory: true}))

	events, err := js.Stream(ctx, streams.Events)
	check(err)
	config := events.CachedInfo().Config
	fmt.Println(config.Name, config.Subjects, config.Replicas)
	// Output: TAMP_EVENTS [tamp.events.>] 1
}

func ExampleOptions_Validate() {
	fmt.Println(streams.Options{Replicas: 3}.Validate())
	fmt.Println(streams.Options{Replicas: 7}.Validate())
	// Output:
	// <nil>
	// 7 replicas is out of range; use 1 to 5
}

// check ends the example if there is an error.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

// startNATS starts a NATS server inside this process, with no port and no files. A real program
// calls nats.Connect(url, nats.MaxReconnects(-1)) instead, and keeps its streams on disk.
func startNATS() (nc *nats.Conn, stop func()) {
	server, err := natsserver.Start(natsserver.Config{})
	check(err)
	nc, err = server.Connect("example")
	check(err)
	return nc, func() {
		nc.Close()
		server.Close()
	}
}
