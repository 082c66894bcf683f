package messages

// SubjectGrid takes an OperationRequest, and is answered by Grid.
const SubjectGrid = "tamp.api.grid"

// MaxGridCells is the most cells of a Grid.
const MaxGridCells = 2000

// Grid sums up the buckets of an operation of any size in one small message.
type Grid struct {
	// Total is the number of buckets.
	Total int `json:"total"`
	// PerCell is how many neighbours in the plan share a cell. The last may have fewer.
	PerCell int `json:"per_cell"`
	// Cells has one letter for each cell.
	Cells string `json:"cells"`
}

// These are the letters of a Grid. A cell has the first that applies to it.
const (
	CellFailed    = 'f' // one of its buckets has failed
	CellRunning   = 'r' // one is running
	CellCancelled = 'c' // one was cancelled
	CellSucceeded = 's' // all have succeeded
	CellPartial   = 'h' // some have succeeded, and the others are pending
	CellPending   = 'p' // all are pending
)
