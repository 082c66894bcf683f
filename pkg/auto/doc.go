// Package auto makes an open store compact itself when that is worth the cost.
//
// It works on any store.Store, such as a *bolt.DB or an *lsm.Shard. Wrap the store with
// [New], and call [Store.Run] for as long as the store is open.
//
//	compactor, err := auto.New(db, auto.Config{Name: "state", Logger: slog.Default()})
//	go compactor.Run(ctx)
//
// # Triggers and the gate
//
// A [Trigger] proposes a compaction. Three triggers are automatic: a regular check of the
// store's garbage, a fixed period, and a raft snapshot that the program reports with
// [Store.AfterSnapshot]. Each of them estimates the store, and the [Gate] then decides from
// the estimate whether to compact. [DefaultGate] accepts a store of 64 MiB or more when
// half of it is garbage.
//
//	gate := auto.DefaultGate()
//	gate.MinRatio = 1.5
//	config := auto.Config{Gate: &gate, Period: 24 * time.Hour}
//
// The fourth trigger is a call of [Store.Compact], which is never declined. All four are
// logged and measured in the same way.
//
// # Choosing a safe time
//
// Three settings restrict when the automatic triggers compact. Config.Veto lets the program
// decline, for example while it is the leader. Config.Window names a part of the day, and a
// compaction is cancelled when that ends. Config.Jitter adds a random wait, so that replicas
// do not start together.
//
//	window, err := auto.ParseWindow("02:00-05:00 Europe/Berlin")
//	config := auto.Config{Veto: notWhileLeading, Window: window, Jitter: 30 * time.Minute}
//
// # Watching and starting compactions
//
// [Store.State] says what the store is doing and what it last did. [Store.Handler] serves
// that over HTTP, and lets an operator start or cancel a compaction. It has no login.
//
//	adminMux.Handle("/compaction", compactor.Handler())
//
// # Caveats
//
// A [Store] is itself a store.Store. Use it in place of the store that it wraps, because a
// compaction that bypasses it is not measured and starts no cool-down.
//
// Cancel Run's context and wait for Run to return before you close the store.
//
// The package links no engine and no NATS.
//
// Importing any tamp package raises DataDog/zstd, which breaks zstd in a cgo build
// of Pebble v1. The cure is in docs/guides/embedding.md, under "zstd with Pebble v1 and cgo".
package auto
