package scalar

import (
	"fmt"
	"regexp"
	"strings"
)

// DecimalMark is the character between the whole part of a number and its fraction.
type DecimalMark string

// The decimal marks. The zero DecimalMark is unknown.
const (
	Point DecimalMark = "."
	Comma DecimalMark = ","
)

// unifyMarks gives the spaces and apostrophes that separate thousands one spelling.
var unifyMarks = strings.NewReplacer(" ", "'", "\u00a0", "'", "\u202f", "'", "\u2009", "'", "’", "'", "−", "-")

// numberForms matches the numbers that have a given decimal mark. Thousands may be
// separated, also in the Indian way.
var numberForms = map[DecimalMark]*regexp.Regexp{
	Point: regexp.MustCompile(`^[-+]?(\d*|[1-9]\d{0,2}((,\d{3})+|('\d{3})+)|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?([eE][-+]?\d+)?$`),
	Comma: regexp.MustCompile(`^[-+]?(\d*|[1-9]\d{0,2}((\.\d{3})+|('\d{3})+))(,\d*)?([eE][-+]?\d+)?$`),
}

// Ungroup rewrites a number as a spreadsheet shows it, such as 1.234,5, into the form that
// ParseNumber takes. If mark is unknown, the text itself must show it.
func Ungroup(text string, mark DecimalMark) (string, error) {
	unified := unifyMarks.Replace(text)
	withPoint := mark != Comma && numberForms[Point].MatchString(unified)
	withComma := mark != Point && numberForms[Comma].MatchString(unified)
	unified = strings.ReplaceAll(unified, "'", "")
	asPoint := strings.ReplaceAll(unified, ",", "")
	asComma := strings.ReplaceAll(strings.ReplaceAll(unified, ".", ""), ",", ".")
	switch {
	case withPoint && withComma && asPoint != asComma:
		return "", &AmbiguousError{fmt.Sprintf("it could be %s or %s", asPoint, asComma), SettingDecimalMark}
	case withPoint:
		return asPoint, nil
	case withComma:
		return asComma, nil
	case mark != "":
		return "", fmt.Errorf("it is not a number with the decimal mark %q", mark)
	}
	return "", errNoNumber
}
