//go:build !linux && !darwin

package disk

// Stamp reports that the stamp is unknown, because this system has no time of a file's last
// change that programs cannot set.
func Stamp(string) (stamp string, known bool) { return "", false }
