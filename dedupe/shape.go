package dedupe

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// shape is what JSON keeps of a type. It leaves out what a deploy can change without harm: the
// names of types, the order of fields, pointers and the widths of numbers.
type shape struct {
	text   string
	hasAny bool

	open []reflect.Type // the types that are being described, outermost first
	err  error
}

func shapeOf(t reflect.Type) (shape, error) {
	var s shape
	s.text = s.describe(t, true)
	return s, s.err
}

// encodesItself reports whether JSON calls the methods of a t both ways. It cannot call those of a
// pointer to encode a value that has no address, such as a map's.
func encodesItself(t reflect.Type, addressable bool) bool {
	has := func(t reflect.Type, methods ...reflect.Type) bool { return slices.ContainsFunc(methods, t.Implements) }
	pointer := reflect.PointerTo(t)
	if addressable {
		t = pointer
	}
	return has(t, reflect.TypeFor[json.Marshaler](), reflect.TypeFor[encoding.TextMarshaler]()) &&
		has(pointer, reflect.TypeFor[json.Unmarshaler](), reflect.TypeFor[encoding.TextUnmarshaler]())
}

func (s *shape) describe(t reflect.Type, addressable bool) string {
	if slices.Contains(s.open, t) {
		return "recursive"
	}
	s.open = append(s.open, t)
	defer func() { s.open = s.open[:len(s.open)-1] }()
	switch kind := t.Kind(); {
	case encodesItself(t, addressable):
		return "custom"
	case kind == reflect.Interface:
		s.hasAny = true
		return "any"
	case kind == reflect.Pointer:
		return s.describe(t.Elem(), true)
	case kind == reflect.Slice, kind == reflect.Array:
		return "[" + s.describe(t.Elem(), addressable || kind == reflect.Slice) + "]"
	case kind == reflect.Map:
		return "map " + s.describe(t.Elem(), false)
	case kind == reflect.Struct:
		fields := s.fields(t, addressable)
		slices.Sort(fields)
		return "{" + strings.Join(fields, ",") + "}"
	case kind >= reflect.Int && kind <= reflect.Float64:
		return "number"
	default:
		return kind.String()
	}
}

// fields describes those of a struct that JSON keeps. It notes an error if those are none of its content.
func (s *shape) fields(t reflect.Type, addressable bool) (fields []string) {
	hidden := false
	for field := range t.Fields() {
		tag := field.Tag.Get("json")
		name, _, _ := strings.Cut(tag, ",")
		embedded := field.Type
		if embedded.Kind() == reflect.Pointer {
			embedded = embedded.Elem()
		}
		switch isEmbedded := field.Anonymous && embedded.Kind() == reflect.Struct; {
		case tag == "-", isEmbedded && name == "" && slices.Contains(s.open, embedded):
		case isEmbedded && embedded.PkgPath() == "sync": // a mutex is no content
		case isEmbedded && name == "":
			s.open = append(s.open, embedded)
			fields = append(fields, s.fields(embedded, addressable || embedded != field.Type)...)
			s.open = s.open[:len(s.open)-1]
		case field.IsExported(), isEmbedded:
			fields = append(fields, fmt.Sprintf("%q:%s", strings.ToLower(cmp.Or(name, field.Name)), s.describe(field.Type, addressable)))
		default:
			hidden = hidden || field.Type.Size() > 0
		}
	}
	if len(fields) == 0 && hidden && s.err == nil {
		s.err = fmt.Errorf("JSON would keep nothing of %v, which has no exported field: give it MarshalJSON on a "+
			`value receiver and UnmarshalJSON, tag its field json:"-", or use WithCodec`, t)
	}
	return fields
}
