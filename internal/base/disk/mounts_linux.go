package disk

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// reusePerLine is how long the list of mounts is reused for each line that was read to make
// it. That is about twenty times what reading a line takes, so a check of many files spends
// little of its time here, however many processes and mounts the machine has.
const reusePerLine = 200 * time.Microsecond

// mountSource is a file or a directory, named by its file system's device and its path within
// that file system. Those are the same in every mount namespace.
type mountSource struct{ device, path string }

// mount is one line of a mountinfo file.
type mount struct {
	id     string
	source mountSource
	point  string
}

// mountList holds the mounts of every namespace that this process can see.
type mountList struct {
	// own holds the mounts of this process, by id.
	own map[string]mount
	// points says for each source where it is mounted.
	points  map[mountSource]string
	expires time.Time
}

var cachedMounts struct {
	sync.Mutex
	list mountList
}

// MountedAt says where the open file f is mounted by itself, as a container's single-file volume
// is. Such a mount stays on f when another file takes f's name. It finds only the mounts of
// the processes that /proc shows to this one.
func MountedAt(f *os.File) (mountPoint string, found bool) {
	mounts := currentMounts()
	path, err := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", f.Fd()))
	if err != nil {
		return "", false
	}
	holder, known := mounts.own[mountID(f)]
	relative, err := filepath.Rel(holder.point, path)
	if !known || err != nil {
		return "", false
	}
	mountPoint, found = mounts.points[mountSource{holder.source.device, filepath.Join(holder.source.path, relative)}]
	return mountPoint, found
}

// mountID returns the id of the mount through which f was opened, or "" if that is unknown.
func mountID(f *os.File) string {
	info, _ := os.ReadFile(fmt.Sprintf("/proc/self/fdinfo/%d", f.Fd())) // Without it, the id is empty.
	_, rest, _ := strings.Cut(string(info), "mnt_id:")
	id, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(id)
}

// currentMounts returns the list of mounts, and reads it again if it has expired.
func currentMounts() mountList {
	cachedMounts.Lock()
	defer cachedMounts.Unlock()
	if !time.Now().Before(cachedMounts.list.expires) {
		cachedMounts.list = listMounts()
	}
	return cachedMounts.list
}

// listMounts reads the mounts of this process, and those of one process in each other namespace.
func listMounts() mountList {
	list := mountList{own: map[string]mount{}, points: map[mountSource]string{}}
	seen := map[string]bool{}
	own := readMounts("self", seen)
	for _, m := range own {
		list.own[m.id] = m
		list.points[m.source] = m.point
	}
	processes, _ := os.ReadDir("/proc") // Without it, only this process's mounts are known.
	lines := len(own) + len(processes)
	for _, process := range processes {
		pid := process.Name()
		if pid[0] < '0' || pid[0] > '9' {
			continue
		}
		for _, m := range readMounts(pid, seen) {
			lines++
			if _, listed := list.points[m.source]; !listed {
				list.points[m.source] = m.point + " for process " + pid
			}
		}
	}
	list.expires = time.Now().Add(time.Duration(lines) * reusePerLine)
	return list
}

// unescapeMountPath restores the characters that mountinfo writes in octal.
var unescapeMountPath = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`, `\043`, "#")

// readMounts returns the mounts of a process, or none if its namespace is in seen or cannot be read.
// A namespace is known by its first line, because no two share a mount's id, and because
// only a privileged user may read another user's link to its namespace.
func readMounts(pid string, seen map[string]bool) (mounts []mount) {
	f, err := os.Open("/proc/" + pid + "/mountinfo")
	if err != nil {
		return nil
	}
	defer f.Close() //nolint:errcheck // It is only read.
	// The buffer is small, because the kernel formats as many lines as are asked for.
	reader := bufio.NewReaderSize(f, 512)
	line, err := reader.ReadString('\n')
	if seen[line] {
		return nil
	}
	seen[line] = true
	for ; err == nil; line, err = reader.ReadString('\n') {
		if fields := strings.SplitN(line, " ", 6); len(fields) == 6 {
			source := mountSource{device: fields[2], path: unescapeMountPath.Replace(fields[3])}
			mounts = append(mounts, mount{id: fields[0], source: source, point: unescapeMountPath.Replace(fields[4])})
		}
	}
	return mounts
}
