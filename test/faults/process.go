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

// process is one service, started again whenever it ends, as by an init system.
type process struct {
	name string
	argv []string
	log  *os.File
	// onLine, if set, gets each line of its standard output.
	onLine func(string)

	mu  sync.Mutex
	cmd *exec.Cmd
	// held keeps it down, and stopped does for good.
	held, stopped bool
	// crashes counts the ends that nobody brought about.
	crashes int
	done    chan struct{}
}

func (p *process) supervise() {
	defer close(p.done)
	for ; ; time.Sleep(100 * time.Millisecond) {
		p.mu.Lock()
		stopped, wait := p.stopped, func() error { return nil }
		if !stopped && !p.held {
			wait = p.launch()
		}
		p.mu.Unlock()
		if stopped {
			return
		}
		err := wait()
		p.mu.Lock()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() > 0 {
			p.crashes++
		}
		p.cmd = nil
		p.mu.Unlock()
	}
}

func (p *process) launch() (wait func() error) {
	cmd := exec.Command(p.argv[0], p.argv[1:]...)
	cmd.Stderr, cmd.SysProcAttr = p.log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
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
		_ = p.cmd.Process.Signal(sig) // it may just have ended
	}
}

// hold ends the process, and keeps it down until release.
func (p *process) hold(sig syscall.Signal) (release func()) {
	set := func(held bool) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.held = held
	}
	set(true)
	p.signal(sig)
	return func() { set(false) }
}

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
