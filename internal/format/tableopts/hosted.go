package tableopts

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// Hosted is the options of a hosted table: those of its trees, and a few more.
type Hosted struct {
	Options
	// Tree is the part of the options that a merge tree takes.
	Tree map[string]string

	CommitSize     int64
	CommitInterval time.Duration
	// ChangelogAge is how long the changelog stream keeps a row.
	ChangelogAge time.Duration
	// ChangelogSize is how many bytes the changelog stream keeps, or zero for no limit.
	ChangelogSize int64
}

// hostedSettings returns the parsers of the options that only a hosted table has.
func (h *Hosted) hostedSettings() map[string]func(string) error {
	return map[string]func(string) error{
		"commit.size":             size(&h.CommitSize),
		"commit.interval":         duration(&h.CommitInterval),
		"changelog.time-retained": duration(&h.ChangelogAge),
		"changelog.size-retained": size(&h.ChangelogSize),
	}
}

// hostedNames lists all options of a hosted table.
func hostedNames() []string {
	var h Hosted
	return slices.AppendSeq(slices.Sorted(maps.Keys(h.settings())), maps.Keys(h.hostedSettings()))
}

// ParseHosted is Parse for a hosted table.
func ParseHosted(given map[string]string) (h Hosted, err error) {
	h = Hosted{Tree: map[string]string{}, CommitSize: 32 << 20, CommitInterval: 10 * time.Second, ChangelogAge: 24 * time.Hour}
	hostedSettings := h.hostedSettings()
	treeSettings := h.settings()
	for _, givenName := range slices.Sorted(maps.Keys(given)) {
		name, value := Canonical(givenName, given[givenName])
		switch {
		case treeSettings[name] != nil, strings.HasPrefix(name, fieldsPrefix):
			h.Tree[givenName] = value
		case hostedSettings[name] == nil:
			return h, unknownOption(name, hostedNames())
		default:
			if err := hostedSettings[name](value); err != nil {
				return h, invalid("option %s is %.60q; %w", name, value, err)
			}
		}
	}
	if h.Options, err = Parse(h.Tree); err != nil {
		return h, err
	}
	switch {
	case h.CommitSize < 1<<10:
		return h, invalid("commit.size must be at least 1 KB")
	case h.CommitInterval < 100*time.Millisecond:
		return h, invalid("commit.interval must be at least 100 ms")
	case h.ChangelogAge < time.Second:
		return h, invalid("changelog.time-retained must be at least 1 s")
	case h.ChangelogSize != 0 && h.ChangelogSize < 1<<20:
		return h, invalid("changelog.size-retained must be at least 1 MB, or 0 for no limit")
	}
	return h, nil
}

// CheckChange refuses new options under which the rows of a hosted table would read differently.
func (h *Hosted) CheckChange(old *Hosted) error {
	if err := h.Options.CheckChange(&old.Options); err != nil {
		return err
	}
	// A hosted table stores its values in another form while any option names a field.
	if h.needsFields() != old.needsFields() {
		return cannotChange("changelog-producer.row-deduplicate-ignore-fields")
	}
	return nil
}

// Overlay returns options with changes applied, and with all names as Canonical gives them. An empty value
// among the changes removes its option, if that is set.
func Overlay(options, changes map[string]string) (map[string]string, error) {
	result := map[string]string{}
	for name, value := range options {
		name, _ = Canonical(name, "")
		result[name] = value
	}
	known := hostedNames()
	seen := map[string]bool{}
	for name, value := range changes {
		name, value = Canonical(name, value)
		switch {
		case !slices.Contains(known, name) && new(Combining).fieldSetting(name) == nil:
			return nil, unknownOption(name, known)
		case seen[name]:
			return nil, invalid("option %s is given twice", name)
		case value == "":
			delete(result, name)
		default:
			result[name] = value
		}
		seen[name] = true
	}
	return result, nil
}
