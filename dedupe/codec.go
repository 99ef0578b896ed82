package dedupe

import (
	"bytes"
	"encoding/json"
	"errors"
	"hash/crc32"
	"reflect"
	"strings"
)

// Codec turns values into bytes and back. It must be safe for concurrent use.
type Codec[T any] interface {
	Encode(value T) ([]byte, error)
	// Decode must neither change nor keep data, which other callers share.
	Decode(data []byte) (T, error)
}

// JSON decodes into a type that has changed without complaint, and leaves its new fields zero. So
// each value is followed by a mark of its type's shape. The mark is made of JSON's four kinds of
// white space, which any decoder skips.
const (
	markDigits = " \t\r\n"
	markLen    = 16 // of 2 bits each
)

var errOtherShape = errors.New("it was stored for a type with other fields")

type jsonCodec[T any] struct {
	mark []byte
	// hasAny says that T can hold a value of any type, for which JSON would choose float64.
	hasAny bool
}

// newJSONCodec fails for a type of which JSON would keep too little.
func newJSONCodec[T any]() (jsonCodec[T], error) {
	s, err := shapeOf(reflect.TypeFor[T]())
	codec := jsonCodec[T]{hasAny: s.hasAny}
	for sum := crc32.ChecksumIEEE([]byte(s.text)); len(codec.mark) < markLen; sum >>= 2 {
		codec.mark = append(codec.mark, markDigits[sum&3])
	}
	return codec, err
}

// Encode marshals through a pointer, so that a MarshalJSON method on *T is used
// just as Decode uses its UnmarshalJSON.
func (c jsonCodec[T]) Encode(value T) ([]byte, error) {
	data, err := json.Marshal(&value)
	return append(data, c.mark...), err
}

// Decode accepts a value with no mark, whose shape is not known.
func (c jsonCodec[T]) Decode(data []byte) (value T, _ error) {
	data, isMarked := bytes.CutSuffix(data, c.mark)
	if n := len(data); !isMarked && n > markLen && strings.IndexByte(markDigits, data[n-1]) >= 0 {
		return value, errOtherShape
	}
	if !c.hasAny {
		err := json.Unmarshal(data, &value)
		return value, err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	err := decoder.Decode(&value)
	replaceNumbers(reflect.ValueOf(&value))
	return value, err
}

// replaceNumbers replaces each [json.Number] that v holds in an interface by [exactNumber].
func replaceNumbers(v reflect.Value) {
	switch v.Kind() {
	case reflect.Interface:
		if !v.CanSet() || v.IsNil() {
			return
		}
		if number, ok := v.Interface().(json.Number); ok && v.NumMethod() == 0 {
			v.Set(exactNumber(number))
			return
		}
		replaceNumbers(v.Elem())
	case reflect.Pointer:
		replaceNumbers(v.Elem())
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() || field.Anonymous {
				replaceNumbers(value)
			}
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			replaceNumbers(v.Index(i))
		}
	case reflect.Map:
		if !v.CanInterface() {
			return
		}
		item := reflect.New(v.Type().Elem()).Elem() // a map's own cannot be changed in place
		for key, value := range v.Seq2() {
			item.Set(value)
			replaceNumbers(item)
			v.SetMapIndex(key, item)
		}
	default:
	}
}

// exactNumber returns a float64, as JSON does, unless that would round an integer.
func exactNumber(number json.Number) reflect.Value {
	const largestExact = 1 << 53
	var unsigned uint64
	float, err := number.Float64()
	switch signed, tooLarge := number.Int64(); {
	case tooLarge == nil && (signed > largestExact || signed < -largestExact):
		return reflect.ValueOf(signed)
	case tooLarge == nil, err == nil && strings.ContainsAny(string(number), ".eE"):
		return reflect.ValueOf(float)
	case json.Unmarshal([]byte(number), &unsigned) == nil:
		return reflect.ValueOf(unsigned)
	default:
		return reflect.ValueOf(number)
	}
}
