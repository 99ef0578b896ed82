package joblock

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/middleware/internal/spelling"
)

// FieldName returns prefix followed by the string or number that path selects
// in a JSON object. Dots in path lead into nested objects.
//
// The handler most likely decodes the document into a struct, and the lock must
// be that of the id which it works on. So the value is the one that
// encoding/json leaves in a struct's field: keys match in any case, the last
// match wins, repeated objects are merged, and null changes nothing.
func FieldName(ctx context.Context, document []byte, prefix, path string) (string, error) {
	values, err := lookUp(assignments{document}, path)
	if err != nil {
		return "", fmt.Errorf("field %q: %w", path, err)
	}
	text, err := asText(values.last())
	if err != nil {
		return "", fmt.Errorf("field %q: %w", path, err)
	}
	return prefix + spelling.Read(ctx, text), nil
}

// assignments are the values that encoding/json gives to one field, in order.
type assignments []json.RawMessage

// UnmarshalJSON implements [json.Unmarshaler].
func (a *assignments) UnmarshalJSON(value []byte) error {
	*a = append(*a, bytes.Clone(value))
	return nil
}

// last returns the last value that is not null, or else null.
func (a assignments) last() json.RawMessage {
	for _, value := range slices.Backward(a) {
		if string(value) != "null" {
			return value
		}
	}
	return json.RawMessage("null")
}

// lookUp returns at least one value, or an error.
func lookUp(objects assignments, path string) (assignments, error) {
	values, err := decodeField(objects, path)
	if err != nil || len(values) > 0 {
		return values, err
	}
	outer, rest, nested := strings.Cut(path, ".")
	if !nested {
		return nil, errors.New("missing")
	}
	inner, err := decodeField(objects, outer)
	if err != nil {
		return nil, err
	}
	return lookUp(inner, rest)
}

// tagName matches the names that encoding/json accepts in a struct tag.
var tagName = regexp.MustCompile(`^[\pL\p{Nd}!#$%&()*+\-./:;<=>?@\[\]^_{|}~ ]+$`)

// structTypes caches structWith. Names come from the program, so they are few.
var structTypes sync.Map

// structWith returns a struct type whose only field has the JSON name given, or nil if
// no tag can spell that.
func structWith(name string) reflect.Type {
	cached, ok := structTypes.Load(name)
	if !ok && tagName.MatchString(name) {
		cached = reflect.StructOf([]reflect.StructField{{
			Name: "Field", Type: reflect.TypeFor[assignments](),
			Tag: reflect.StructTag(`json:"` + name + `,"`), // without the comma, "-" would omit the field
		}})
		structTypes.Store(name, cached)
	}
	structType, _ := cached.(reflect.Type)
	return structType
}

// decodeField decodes each of objects into one struct, whose only field has the
// JSON name given. A name that no tag can spell is read as a map would read it.
func decodeField(objects assignments, name string) (assignments, error) {
	structType := structWith(name)
	if structType == nil {
		var fields map[string]assignments
		err := decodeEach(objects, &fields)
		return fields[name], err
	}
	target := reflect.New(structType)
	err := decodeEach(objects, target.Interface())
	values, _ := reflect.TypeAssert[assignments](target.Elem().Field(0))
	return values, err
}

func decodeEach(objects assignments, target any) error {
	for _, object := range objects {
		err := json.Unmarshal(object, target)
		if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return fmt.Errorf("not in a JSON object: found %s", mismatch.Value) // err would name the generated type
		}
		if err != nil {
			return fmt.Errorf("not in a JSON object: %w", err)
		}
	}
	return nil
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
