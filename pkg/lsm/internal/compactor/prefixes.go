package compactor

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// maxPrefix is the length of the longest prefix.
	maxPrefix = 64
	// maxWords is the most different bytes after a prefix that still seem to spell words, and
	// not identifiers. Up to fewWords may also be equally frequent, as those of identifiers are.
	maxWords = 24
	fewWords = 4
	// wordShare is the share of a prefix's bytes whose keys must go on with a word.
	wordShare = 0.9
)

// LargestPrefixes returns the n prefixes of the sample whose keys take the most space, the
// largest first. A store does not say where its prefixes end, so a prefix is a key's first byte
// and the letters and punctuation after it, as far as they seem to name a kind of key.
func (s Sample) LargestPrefixes(n int) []store.Part {
	var parts []store.Part
	for _, keys := range splitAt(s.Keys, 0) {
		parts = appendPrefixes(parts, keys, min(1, len(keys[0].Key)))
	}
	slices.SortStableFunc(parts, func(a, b store.Part) int { return cmp.Compare(b.Bytes+b.Garbage, a.Bytes+a.Garbage) })
	return parts[:min(n, len(parts))]
}

// appendPrefixes appends the parts of keys, which have their first length bytes in common.
func appendPrefixes(parts []store.Part, keys []SampledKey, length int) []store.Part {
	groups := splitAt(keys, length)
	if length < maxPrefix && spellWords(groups, length) {
		for _, group := range groups {
			if goesOnWithWord(group[0].Key, length) {
				parts = appendPrefixes(parts, group, length+1)
			}
		}
		keys = slices.DeleteFunc(slices.Clone(keys), func(k SampledKey) bool { return goesOnWithWord(k.Key, length) })
	}
	if len(keys) == 0 {
		return parts
	}
	size, dead := sumKeys(keys)
	return append(parts, store.Part{Name: text.Escape(keys[0].Key[:length]), Bytes: int64(size - dead), Garbage: int64(dead)})
}

// spellWords reports whether the groups of keys, which differ in the byte at position, are
// kinds of key with names of their own.
func spellWords(groups [][]SampledKey, position int) bool {
	var total, words, largest float64
	for _, group := range groups {
		size, _ := sumKeys(group)
		total += size
		largest = max(largest, size)
		if goesOnWithWord(group[0].Key, position) {
			words += size
		}
	}
	uneven := largest >= 2*total/float64(len(groups))
	return words >= wordShare*total && (len(groups) <= fewWords || len(groups) <= maxWords && uneven)
}

// goesOnWithWord reports whether the byte at position is an ASCII letter or punctuation.
func goesOnWithWord(key []byte, position int) bool {
	return position < len(key) && key[position] >= ' ' && key[position] <= '~' && (key[position] < '0' || key[position] > '9')
}

// splitAt divides sorted keys, which are equal before position, by their byte there.
func splitAt(keys []SampledKey, position int) (groups [][]SampledKey) {
	byteOf := func(k SampledKey) []byte { return k.Key[position:min(position+1, len(k.Key))] }
	for len(keys) > 0 {
		end := slices.IndexFunc(keys, func(k SampledKey) bool { return !bytes.Equal(byteOf(k), byteOf(keys[0])) })
		if end < 0 {
			end = len(keys)
		}
		groups = append(groups, keys[:end])
		keys = keys[end:]
	}
	return groups
}

func sumKeys(keys []SampledKey) (size, dead float64) {
	for _, k := range keys {
		size += k.Size
		dead += k.Dead
	}
	return size, dead
}
