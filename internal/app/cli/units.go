package cli

import "github.com/tamp/tamp/internal/format/units"

// The flags read quantities with the parsers that requests over NATS use.
var (
	parseSize             = units.ParseSize
	parseRate             = units.ParseRate
	parseShare            = units.ParseShare
	parseDuration         = units.ParseDuration
	parsePositiveDuration = units.ParsePositiveDuration
)
