package schema

import "github.com/tamp/tamp/pkg/messages"

// WrittenRow is a row in a file or a request, where a key need not be text.
type WrittenRow struct {
	messages.Row
	Key WrittenKey `json:"key"`
}

// WithTextKey returns the row with its key as text.
func (r WrittenRow) WithTextKey() messages.Row {
	r.Row.Key = string(r.Key)
	return r.Row
}
