package disk

import "io/fs"

// OwnerOf is the owner of the file that info describes. Windows has no
// numeric users: new files inherit their directory's access list.
func OwnerOf(info fs.FileInfo) Owner {
	return Owner{Mode: info.Mode().Perm()}
}

// HardLinks is always 1, because Windows tells the number only for an open file.
func HardLinks(fs.FileInfo) uint64 { return 1 }

// Allocated is the length of a file. Neither engine makes holes on Windows.
func Allocated(info fs.FileInfo) int64 { return info.Size() }

// IDOf knows no id, because Windows tells it only for an open file.
func IDOf(fs.FileInfo) (id FileID, known bool) { return FileID{}, false }
