package disk

import "io/fs"

// OwnerOf is the owner of the file that info describes. Windows has no
// numeric users: new files inherit their directory's access list.
func OwnerOf(info fs.FileInfo) Owner {
	return Owner{Mode: info.Mode().Perm()}
}
