package joblock

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"

	"github.com/queuedlock/qlock/core"
)

// FieldName returns prefix followed by the string or number that path selects
// in a JSON object. Dots in path lead into nested objects.
func FieldName(document []byte, prefix, path string) (string, error) {
	value, err := lookUp(document, path)
	if err != nil {
		return "", fmt.Errorf("field %q: %w", path, err)
	}
	text, err := asText(value)
	if err != nil {
		return "", fmt.Errorf("field %q: %w", path, err)
	}
	return prefix + text, nil
}

func lookUp(document json.RawMessage, path string) (json.RawMessage, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(document, &fields); err != nil {
		return nil, fmt.Errorf("not in a JSON object: %w", err)
	}
	if value, ok := fields[path]; ok {
		return value, nil
	}
	if outer, rest, nested := strings.Cut(path, "."); nested && fields[outer] != nil {
		return lookUp(fields[outer], rest)
	}
	return nil, errors.New("missing")
}

// asText needs a valid JSON value.
func asText(value json.RawMessage) (string, error) {
	switch value[0] {
	case '"':
		var text string
		if err := json.Unmarshal(value, &text); err != nil {
			return "", err
		}
		if text == "" {
			return "", errors.New("empty")
		}
		return text, nil
	case 'n':
		return "", errors.New("null")
	case '{', '[', 't', 'f':
		return "", errors.New("neither a string nor a number")
	default:
		return plainDecimal(string(value))
	}
}

// plainDecimal gives 7, 7.0 and 0.7e1 one spelling, without the rounding that
// would make two large ids share a lock.
func plainDecimal(number string) (string, error) {
	errTooLong := errors.New("a number too long for a lock name")
	if len(number) > core.MaxNameLen {
		return "", errTooLong
	}
	if _, exponent, ok := strings.Cut(strings.ToLower(number), "e"); ok {
		if n, err := strconv.Atoi(exponent); err != nil || n > core.MaxNameLen || n < -core.MaxNameLen {
			return "", errTooLong
		}
	}
	exact, ok := new(big.Rat).SetString(number)
	if !ok {
		return "", errors.New("not a number")
	}
	decimals, _ := exact.FloatPrec()
	return exact.FloatString(decimals), nil
}
