package schema

// IsReserved reports whether a name is that of a field which an export adds.
func IsReserved(name string) bool {
	return name == KeyField || name == ValueField || name == PartitionField
}

// Object is the start of a JSON object.
type Object []byte

// With appends a member, whose value is JSON.
func (o Object) With(name, value string) Object { return o.WithQuoted(Quote(name), value) }

// WithQuoted is With for a name that is already a JSON string.
func (o Object) WithQuoted(name, value string) Object {
	if len(o) == 0 {
		o = append(o, '{')
	} else {
		o = append(o, ',')
	}
	o = append(o, name...)
	o = append(o, ':')
	return append(o, value...)
}

// Closed returns the whole object.
func (o Object) Closed() []byte {
	if len(o) == 0 {
		return []byte("{}")
	}
	return append(o, '}')
}
