//go:build linux

package main

import (
	"bufio"
	"errors"
	"log"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// process is one service. It is started again whenever it ends, as by an init system.
type process struct {
	name string
	argv []string
	log  *os.File
	// onLine, if set, gets each line of its standard output.
	onLine func(string)
	// onErrorExit, if set, is called when it exits with an error status.
	onErrorExit func()

	mu  sync.Mutex
	cmd *exec.Cmd
	// holds counts the faults that prevent a restart, and stopped prevents it for good.
	holds   int
	stopped bool
	// errorExits counts the times that the process exited with an error status.
	errorExits int
	done       chan struct{}
}

// supervise keeps the process running until stop is called.
func (p *process) supervise() {
	defer close(p.done)
	for ; ; time.Sleep(100 * time.Millisecond) {
		p.mu.Lock()
		stopped := p.stopped
		wait := func() error { return nil }
		if !stopped && p.holds == 0 {
			wait = p.launch()
		}
		p.mu.Unlock()
		if stopped {
			return
		}
		err := wait()
		p.mu.Lock()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() > 0 {
			p.errorExits++
			if p.onErrorExit != nil {
				p.onErrorExit()
			}
		}
		p.cmd = nil
		p.mu.Unlock()
	}
}

// launch starts the process, and returns a function that waits for its end. The caller
// holds p.mu.
func (p *process) launch() (wait func() error) {
	cmd := exec.Command(p.argv[0], p.argv[1:]...)
	cmd.Stderr = p.log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		log.Printf("start %s: %v", p.name, err)
		return func() error { return err }
	}
	p.cmd = cmd
	return func() error {
		for lines := bufio.NewScanner(out); lines.Scan(); {
			if p.onLine != nil {
				p.onLine(lines.Text())
			}
		}
		return cmd.Wait()
	}
}

func (p *process) signal(sig syscall.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cmd != nil {
		_ = p.cmd.Process.Signal(sig) // The process may just have ended.
	}
}

// keepDown ends the process with sig, and keeps it from restarting until release is
// called.
func (p *process) keepDown(sig syscall.Signal) (release func()) {
	hold := func(change int) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.holds += change
	}
	hold(1)
	p.signal(sig)
	return func() { hold(-1) }
}

// keepAllDown is keepDown for several processes.
func keepAllDown(sig syscall.Signal, processes []*process) (release func()) {
	var releases []func()
	for _, p := range processes {
		releases = append(releases, p.keepDown(sig))
	}
	return func() {
		for _, release := range releases {
			release()
		}
	}
}

// awaitExit waits until a process that is kept down has ended, but no longer than timeout.
func (p *process) awaitExit(timeout time.Duration) {
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		p.mu.Lock()
		ended := p.cmd == nil
		p.mu.Unlock()
		if ended {
			return
		}
	}
}

// freeze suspends the process until thaw is called.
func (p *process) freeze() (thaw func()) {
	p.signal(syscall.SIGSTOP)
	return func() { p.signal(syscall.SIGCONT) }
}

// stop ends the process for good. It kills a process that takes over 20 seconds to exit.
func (p *process) stop() {
	p.mu.Lock()
	p.stopped = true
	p.mu.Unlock()
	p.signal(syscall.SIGCONT)
	p.signal(syscall.SIGTERM)
	select {
	case <-p.done:
	case <-time.After(20 * time.Second):
		p.signal(syscall.SIGKILL)
		<-p.done
	}
}
