package disk

import (
	"os"
	"path/filepath"
)

// RealPath returns the absolute path, without symbolic links, of an existing file. It is the
// file that the system would open. filepath.Abs can name another one, because it takes ".."
// from the text of the working directory, which may lead through a link.
func RealPath(path string) (string, error) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil || filepath.IsAbs(path) {
		return path, err
	}
	cwd, err := os.Getwd()
	if err == nil {
		cwd, err = filepath.EvalSymlinks(cwd)
	}
	return filepath.Join(cwd, path), err
}
