// Package scalar reads numbers and times from text, without losing a digit and without
// guessing. Text that could mean two things gives an *AmbiguousError.
package scalar

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/cockroachdb/apd/v3"
)

// MaxDigits is the most digits that a number may have on either side of its decimal point.
const MaxDigits = 1000

// Setting names what a caller can say to settle an ambiguous value.
type Setting int

// The settings.
const (
	SettingDecimalMark Setting = iota
	SettingDateOrder
	SettingTimeUnit
)

// AmbiguousError says that a value could be read in two ways.
type AmbiguousError struct {
	Reason string
	// SettledBy is the setting that would decide between the two.
	SettledBy Setting
}

func (e *AmbiguousError) Error() string { return e.Reason }

var (
	errNoNumber = errors.New("it is not a number")
	// ErrTooManyDigits is the error for a number beyond MaxDigits.
	ErrTooManyDigits = fmt.Errorf("it has more than %d digits before or after the decimal point", MaxDigits)
)

// ParseNumber reads a decimal number, which may have a sign and an exponent.
func ParseNumber(text string) (*apd.Decimal, error) {
	// The length is checked first, because parsing takes quadratic time.
	if len(text) > 2*MaxDigits+len("-.e-0000") {
		return nil, ErrTooManyDigits
	}
	if !plainNumber.MatchString(text) {
		return nil, errNoNumber
	}
	number, _, err := apd.NewFromString(text)
	if err != nil {
		return nil, ErrTooManyDigits
	}
	return number, CheckDigits(number)
}

var plainNumber = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)

// CheckDigits returns ErrTooManyDigits if the number is beyond MaxDigits.
func CheckDigits(number *apd.Decimal) error {
	if whole, fraction := Digits(number); whole > MaxDigits || fraction > MaxDigits {
		return ErrTooManyDigits
	}
	return nil
}

// Digits counts the digits before and after the decimal point of a number that is written
// without an exponent.
func Digits(number *apd.Decimal) (whole, fraction int) {
	return max(int(number.NumDigits())+int(number.Exponent), 0), max(-int(number.Exponent), 0)
}

// ParseInt reads a whole number of 64 bits, also if it is written like 7.0 or 1e3.
func ParseInt(text string) (int64, error) {
	if whole, err := strconv.ParseInt(text, 10, 64); err == nil {
		return whole, nil
	}
	number, err := ParseNumber(text)
	if err != nil {
		return 0, err
	}
	whole, err := number.Int64()
	if err != nil {
		return 0, fmt.Errorf("it is not a whole number from %d to %d", math.MinInt64, math.MaxInt64)
	}
	return whole, nil
}

// ParseBool reads the usual spellings of true and false, in any letter case.
func ParseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "t", "yes", "y", "1":
		return true, nil
	case "false", "f", "no", "n", "0":
		return false, nil
	}
	return false, errors.New("it is neither true nor false; write true, yes or 1, or false, no or 0")
}
