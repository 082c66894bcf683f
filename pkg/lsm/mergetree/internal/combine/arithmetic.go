package combine

import (
	"errors"
	"math"

	"github.com/cockroachdb/apd/v3"

	"github.com/tamp/tamp/internal/format/document"
	"github.com/tamp/tamp/internal/format/scalar"
)

type operator uint8

const (
	plus operator = iota
	minus
	times
	dividedBy
)

var zero = document.Value(document.AppendInt(nil, 0))

var (
	errOverflow = errors.New("the result does not fit an integer of 64 bits")
	errByZero   = errors.New("a retraction from a product cannot divide by zero")
)

// calculate returns the result of an operator on two numbers. It is an integer if both are, a float
// if either is, and otherwise a decimal.
func (r *Record) calculate(op operator, a, b document.Value) (document.Value, error) {
	start := len(r.numbers)
	wholeA, isIntA := a.Int()
	wholeB, isIntB := b.Int()
	switch {
	case isIntA && isIntB:
		result, err := calculateInts(op, wholeA, wholeB)
		if err != nil {
			return nil, err
		}
		r.numbers = document.AppendInt(r.numbers, result)
	case a.IsFloat() || b.IsFloat():
		r.numbers = document.AppendFloat(r.numbers, calculateFloats(op, a.Float(), b.Float()))
	default:
		return calculateDecimals(op, a, b)
	}
	return r.numbers[start:len(r.numbers):len(r.numbers)], nil
}

func calculateInts(op operator, a, b int64) (result int64, _ error) {
	var fits bool
	switch op {
	case plus:
		result = a + b
		fits = result > a == (b > 0)
	case minus:
		result = a - b
		fits = result < a == (b > 0)
	case times:
		result = a * b
		fits = a == 0 || result/a == b && (a != -1 || b != math.MinInt64)
	case dividedBy:
		if b == 0 {
			return 0, errByZero
		}
		result = a / b
		fits = a != math.MinInt64 || b != -1
	}
	if !fits {
		return 0, errOverflow
	}
	return result, nil
}

func calculateFloats(op operator, a, b float64) float64 {
	switch op {
	case plus:
		return a + b
	case minus:
		return a - b
	case times:
		return a * b
	default:
		return a / b
	}
}

// roundedDigits is how many digits a quotient keeps if its fraction never ends.
const roundedDigits = 34

func calculateDecimals(op operator, a, b document.Value) (_ document.Value, err error) {
	x, okA := a.Decimal()
	y, okB := b.Decimal()
	if !okA || !okB {
		return nil, scalar.ErrTooManyDigits
	}
	var result apd.Decimal
	switch op {
	case plus:
		_, err = apd.BaseContext.Add(&result, x, y)
	case minus:
		_, err = apd.BaseContext.Sub(&result, x, y)
	case times:
		_, err = apd.BaseContext.Mul(&result, x, y)
		// Each factor like 1.0 would otherwise add a digit.
		result.Reduce(&result)
	case dividedBy:
		err = divide(&result, x, y)
	}
	if err == nil {
		err = fitDigits(&result)
	}
	if err != nil {
		return nil, err
	}
	if result.IsZero() {
		result.Negative = false
		result.Exponent = min(result.Exponent, 0)
	}
	return document.AppendDecimal(nil, result.Text('f')), nil
}

// fitDigits rounds a fraction that is too long, and fails for a whole part that is. Every factor like
// 1.01 lengthens a product's fraction, so that product would otherwise stop taking rows.
func fitDigits(number *apd.Decimal) error {
	if whole, fraction := scalar.Digits(number); fraction > scalar.MaxDigits {
		// Rounding up can add a digit to the whole part.
		precision := uint32(whole + 1 + scalar.MaxDigits)
		if _, err := apd.BaseContext.WithPrecision(precision).Quantize(number, number, -scalar.MaxDigits); err != nil {
			return err
		}
		number.Reduce(number)
	}
	return scalar.CheckDigits(number)
}

// divide sets result to the exact quotient if there is one, and otherwise rounds it.
func divide(result, x, y *apd.Decimal) error {
	if y.IsZero() {
		return errByZero
	}
	// A quotient that ends has at most one more digit for each bit of the divisor.
	exactDigits := uint32(x.NumDigits()) + uint32(y.Coeff.BitLen())
	condition, err := apd.BaseContext.WithPrecision(exactDigits).Quo(result, x, y)
	if err == nil && condition.Inexact() {
		_, err = apd.BaseContext.WithPrecision(roundedDigits).Quo(result, x, y)
	}
	result.Reduce(result)
	return err
}
