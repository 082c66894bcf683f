package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// timeProcess runs a process, and returns its wall time and its standard output.
func timeProcess(ctx context.Context, program string, args ...string) (time.Duration, []byte, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr = &stderr
	start := time.Now()
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, stderr.Bytes())
	}
	return time.Since(start), out, err
}

// processUsage is what a process and its children have used.
type processUsage struct {
	processor time.Duration
	// memory is the most that they held at once.
	memory int64
}

// measureProcess runs a process, and returns what it has used.
func measureProcess(ctx context.Context, program string, args ...string) (processUsage, error) {
	var output bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdout = &output
	cmd.Stderr = &output
	if err := cmd.Start(); err != nil {
		return processUsage{}, err
	}
	peak := watchMemory(cmd.Process.Pid)
	err := cmd.Wait()
	most := peak()
	if err != nil {
		return processUsage{}, fmt.Errorf("%w: %s", err, output.Bytes())
	}
	if most == 0 {
		return processUsage{}, errors.New("measuring memory needs Linux's /proc")
	}
	return processUsage{processor: cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), memory: most}, nil
}

// peakMemory is measureProcess for the memory alone.
func peakMemory(ctx context.Context, program string, args ...string) (int64, error) {
	usage, err := measureProcess(ctx, program, args...)
	return usage.memory, err
}

// watchMemory samples a process until the returned function is called.
func watchMemory(pid int) (peak func() int64) {
	stop := make(chan struct{})
	result := make(chan int64)
	go func() {
		var most int64
		for {
			most = max(most, anonymousMemory(strconv.Itoa(pid)))
			select {
			case <-stop:
				result <- most
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	}()
	return func() int64 {
		close(stop)
		return <-result
	}
}

// anonymousMemory returns the resident memory of a process and its children, which
// includes the heap but not mapped files. It is 0 for a process that has ended.
func anonymousMemory(pid string) (total int64) {
	status, _ := os.ReadFile(filepath.Join("/proc", pid, "status"))
	if _, rest, found := strings.Cut(string(status), "RssAnon:"); found {
		kilobytes, _ := strconv.ParseInt(strings.Fields(rest)[0], 10, 64)
		total = kilobytes << 10
	}
	for _, child := range childrenOf(pid) {
		total += anonymousMemory(child)
	}
	return total
}

func childrenOf(pid string) (children []string) {
	lists, _ := filepath.Glob(filepath.Join("/proc", pid, "task", "*", "children"))
	for _, name := range lists {
		list, _ := os.ReadFile(name)
		children = append(children, strings.Fields(string(list))...)
	}
	return children
}

// quantile sorts times, and returns the one that a share q of them do not exceed.
func quantile(times []time.Duration, q float64) time.Duration {
	slices.Sort(times)
	return times[min(int(q*float64(len(times))), len(times)-1)]
}

// recycleMemory caches and drops size bytes of a file beside path. A virtual machine
// may give idle memory back to its host, and writing to that takes several times as long.
// Without this, only the side that follows a deletion would be spared.
func recycleMemory(path string, size int64) error {
	f, err := os.Create(path + ".recycled")
	if err != nil {
		return err
	}
	for chunk := make([]byte, 1<<20); size > 0 && err == nil; size -= int64(len(chunk)) {
		_, err = f.Write(chunk)
	}
	return errors.Join(err, f.Close(), os.Remove(f.Name()))
}
