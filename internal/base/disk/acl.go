package disk

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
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
// hasACLs says whether its file system can store an ACL. If there are no such rules, the
// error says why and what would help. The group and the mode stay. The former owner gets its
// permissions from an ACL or, on a file system without ACLs, as a member of the group.
func (a Access) ForThisUser(dir fs.FileInfo, hasACLs bool) (Access, error) {
	ownerBits := uint16(a.Mode >> 6 & 7)
	groupBits := uint16(a.Mode >> 3 & 7)
	switch {
	case !CanGiveGroup(a.GID, dir):
		return a, fmt.Errorf("this user is not in group %d; run with that group", a.GID)
	case ownerBits&^groupBits != 0:
		return a, errors.New("their group may do less than their owner; give the group the owner's permissions")
	case !hasACLs && !mayBeInGroup(a.UID, a.GID):
		return a, fmt.Errorf("the file system has no ACLs, and user %[1]d is not in group %[2]d; add user %[1]d to that group", a.UID, a.GID)
	}
	formerOwner := aclEntry{aclUser, ownerBits, uint32(a.UID)}
	a.UID = os.Geteuid()
	if !hasACLs {
		return a, nil
	}
	entries := []aclEntry{{aclOwner, ownerBits, aclNoID}, {aclGroup, groupBits, aclNoID}, {aclMask, groupBits, aclNoID}, {aclOther, uint16(a.Mode & 7), aclNoID}}
	if stored := a.attributes[aclAttribute]; len(stored) > 4 {
		entries = make([]aclEntry, (len(stored)-4)/binary.Size(aclEntry{}))
		if _, err := binary.Decode(stored[4:], binary.LittleEndian, entries); err != nil {
			return a, fmt.Errorf("their ACL cannot be read (%w); set it again", err)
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
	return a, err
}

// HasACL reports whether the rules include an ACL.
func (a Access) HasACL() bool { return len(a.attributes[aclAttribute]) > 0 }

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
