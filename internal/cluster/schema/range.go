package schema

import (
	"bytes"
	"slices"

	"github.com/tamp/tamp/pkg/messages"
)

// Range returns the stored keys from which, and before which, a scan reads. From and to are keys,
// or their first parts. Each argument may be empty, and an empty result is no bound.
func (s *Schema) Range(from, to, prefix string) (lower, upper []byte, err error) {
	if lower, err = s.bound(from); err != nil {
		return nil, nil, err
	}
	if upper, err = s.bound(to); err != nil {
		return nil, nil, err
	}
	if len(upper) > 0 && bytes.Compare(lower, upper) > 0 {
		return nil, nil, invalid("the range starts at %.80q, which sorts after its end %.80q; swap them", from, to)
	}
	start, err := s.prefix(prefix)
	if err != nil {
		return nil, nil, err
	}
	if bytes.Compare(start, lower) > 0 {
		lower = start
	}
	if end := afterPrefix(start); end != nil && (len(upper) == 0 || bytes.Compare(end, upper) < 0) {
		upper = end
	}
	return lower, upper, nil
}

// bound returns the lowest stored key that starts with the given parts.
func (s *Schema) bound(key string) ([]byte, error) {
	if s == nil || key == "" {
		return []byte(key), nil
	}
	parts, err := s.split(key)
	if err != nil {
		return nil, err
	}
	return s.encodeParts(parts)
}

func (s *Schema) encodeParts(parts []string) ([]byte, error) {
	cells, err := s.convertParts(parts)
	if err != nil {
		return nil, err
	}
	return s.encode(cells)
}

// prefix returns the bytes with which the keys that have a prefix start. Its last part is the
// start of a text, or else a whole value. After a final comma, any value may follow.
func (s *Schema) prefix(prefix string) ([]byte, error) {
	if s == nil || prefix == "" {
		return []byte(prefix), nil
	}
	parts, err := s.split(prefix)
	if err != nil || len(parts) == 0 {
		return nil, err
	}
	last := len(parts) - 1
	column := s.columns[s.key[last]]
	switch isText := column.Type == messages.TextColumn; {
	case parts[last] == "":
		return s.encodeParts(parts[:last])
	case !isText && last == len(s.key)-1:
		return nil, invalid("a prefix cannot end in the key's last column %q, which is %s and not text; give a range", column.Name, column.Type)
	case isText && last < len(s.key)-1:
		start, err := s.encodeParts(parts)
		return bytes.TrimSuffix(start, []byte{textEnd}), err
	}
	return s.encodeParts(parts)
}

// afterPrefix returns the lowest key above all that have the prefix, or nil if there is none.
func afterPrefix(prefix []byte) []byte {
	for i, b := range slices.Backward(prefix) {
		if b < 0xff {
			return append(slices.Clone(prefix[:i]), b+1)
		}
	}
	return nil
}
