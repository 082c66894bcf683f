package disk

import (
	"cmp"
	"encoding/binary"
	"io/fs"
	"maps"
	"os"
	"os/user"
	"slices"
	"strconv"
)

const aclAttribute = "system.posix_acl_access"

// aclEntry is one line of a Linux ACL, as it is stored after a version number.
type aclEntry struct {
	Tag, Permissions uint16
	ID               uint32
}

// The tags of ACL entries, which must be in this order.
const (
	aclOwner = 0x01
	aclUser  = 0x02
	aclGroup = 0x04
	aclMask  = 0x10
	aclOther = 0x20

	aclVersion = 2
	aclNoID    = ^uint32(0)
)

// ForThisUser returns access rules for new files that belong to this process's user, and
// that everyone who could use a file under a can still use. The files are made in dir, and
// hasACLs says whether its file system can store an ACL. The result ok is false if there
// are no such rules. The group and the mode stay. The former owner gets its permissions
// from an ACL or, on a file system without ACLs, as a member of the group.
func (a Access) ForThisUser(dir fs.FileInfo, hasACLs bool) (_ Access, ok bool) {
	ownerBits := uint16(a.Mode >> 6 & 7)
	groupBits := uint16(a.Mode >> 3 & 7)
	if !CanGiveGroup(a.GID, dir) || ownerBits&^groupBits != 0 || !hasACLs && !mayBeInGroup(a.UID, a.GID) {
		return a, false
	}
	formerOwner := aclEntry{aclUser, ownerBits, uint32(a.UID)}
	a.UID = os.Geteuid()
	if !hasACLs {
		return a, true
	}
	entries := []aclEntry{{aclOwner, ownerBits, aclNoID}, {aclGroup, groupBits, aclNoID}, {aclMask, groupBits, aclNoID}, {aclOther, uint16(a.Mode & 7), aclNoID}}
	if stored := a.attributes[aclAttribute]; len(stored) > 4 {
		entries = make([]aclEntry, (len(stored)-4)/binary.Size(aclEntry{}))
		if _, err := binary.Decode(stored[4:], binary.LittleEndian, entries); err != nil {
			return a, false
		}
	}
	entries = slices.DeleteFunc(entries, func(e aclEntry) bool { return e.Tag == aclUser && e.ID == formerOwner.ID })
	entries = append(entries, formerOwner)
	slices.SortFunc(entries, func(x, y aclEntry) int { return cmp.Or(cmp.Compare(x.Tag, y.Tag), cmp.Compare(x.ID, y.ID)) })
	acl, err := binary.Append(binary.LittleEndian.AppendUint32(nil, aclVersion), binary.LittleEndian, entries)
	attributes := map[string][]byte{}
	maps.Copy(attributes, a.attributes)
	attributes[aclAttribute] = acl
	a.attributes = attributes
	return a, err == nil
}

// mayBeInGroup reports whether the user may be in the group. It is false only for a user
// that this machine knows not to be, because a container's users are often not listed, and
// get their group when they start.
func mayBeInGroup(uid, gid int) bool {
	account, err := user.LookupId(strconv.Itoa(uid))
	if err != nil || uid == 0 {
		return true
	}
	groups, err := account.GroupIds()
	return err == nil && slices.Contains(groups, strconv.Itoa(gid))
}
