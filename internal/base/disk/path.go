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

// Abs returns the absolute path of a file. It keeps the symbolic links in the path, as filepath.Abs
// does, unless that would name another file than the system opens.
func Abs(path string) (string, error) {
	absolute, err := filepath.Abs(path)
	given, errGiven := os.Stat(path)
	if err != nil || errGiven != nil {
		return absolute, err
	}
	if found, err := os.Stat(absolute); err == nil && os.SameFile(given, found) {
		return absolute, nil
	}
	return RealPath(path)
}
