package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// watchSignals returns contexts that end at the first and the second signal to stop. The third
// signal ends the process at once, which every store survives.
func watchSignals(onSignal func()) (stopCtx, forceCtx context.Context, stop func()) {
	signals := make(chan os.Signal, 3)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if signal.Ignored(syscall.SIGHUP) { // it is under nohup
		discard(syscall.SIGHUP)
	} else {
		signal.Notify(signals, syscall.SIGHUP)
	}
	stopCtx, cancelFirst := context.WithCancel(context.Background())
	forceCtx, cancelSecond := context.WithCancel(context.Background())
	go func() {
		for _, step := range []func(){cancelFirst, cancelSecond, func() { os.Exit(exitCancelled) }} {
			if _, open := <-signals; !open {
				break
			}
			onSignal()
			step()
		}
		cancelFirst()
		cancelSecond()
	}()
	return stopCtx, forceCtx, func() {
		signal.Stop(signals)
		close(signals)
	}
}

// surviveBrokenPipe keeps the process running when the reader of its output has gone, so that
// a job can finish.
func surviveBrokenPipe() { discard(syscall.SIGPIPE) }

// discard catches a signal and does nothing with it. Hooks and their daemons would
// inherit an ignored signal, whereas a caught one has its default action in them.
func discard(sig os.Signal) { signal.Notify(make(chan os.Signal, 1), sig) }

// withForceCancel returns a context that keeps the trace of ctx, but ends only at the second
// signal.
func (a *app) withForceCancel(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(a.forceCtx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}
