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
	s.text = s.describe(t)
	return s, s.err
}

func encodesItself(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return pointer.Implements(reflect.TypeFor[json.Marshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

func (s *shape) describe(t reflect.Type) string {
	if slices.Contains(s.open, t) {
		return "recursive"
	}
	s.open = append(s.open, t)
	defer func() { s.open = s.open[:len(s.open)-1] }()
	switch kind := t.Kind(); {
	case encodesItself(t):
		return "custom"
	case kind == reflect.Interface:
		s.hasAny = true
		return "any"
	case kind == reflect.Pointer:
		return s.describe(t.Elem())
	case kind == reflect.Slice, kind == reflect.Array:
		return "[" + s.describe(t.Elem()) + "]"
	case kind == reflect.Map:
		return "map " + s.describe(t.Elem())
	case kind == reflect.Struct:
		fields, hidden := s.fields(t)
		if len(fields) == 0 && hidden && s.err == nil {
			s.err = fmt.Errorf("JSON would keep nothing of %v, which has no exported field: "+
				`give it MarshalJSON and UnmarshalJSON, tag its field json:"-", or use WithCodec`, t)
		}
		slices.Sort(fields)
		return "{" + strings.Join(fields, ",") + "}"
	case kind >= reflect.Int && kind <= reflect.Float64:
		return "number"
	default:
		return kind.String()
	}
}

// fields describes those of a struct that JSON keeps, and reports whether it has unexported content.
func (s *shape) fields(t reflect.Type) (fields []string, hidden bool) {
	for field := range t.Fields() {
		tag := field.Tag.Get("json")
		name, _, _ := strings.Cut(tag, ",")
		embedded := field.Type
		if embedded.Kind() == reflect.Pointer {
			embedded = embedded.Elem()
		}
		switch isEmbedded := field.Anonymous && embedded.Kind() == reflect.Struct; {
		case tag == "-", isEmbedded && name == "" && slices.Contains(s.open, embedded):
		case isEmbedded && name == "":
			s.open = append(s.open, embedded)
			promoted, hides := s.fields(embedded)
			s.open, fields, hidden = s.open[:len(s.open)-1], append(fields, promoted...), hidden || hides
		case field.IsExported(), isEmbedded:
			fields = append(fields, fmt.Sprintf("%q:%s", strings.ToLower(cmp.Or(name, field.Name)), s.describe(field.Type)))
		default:
			hidden = hidden || field.Type.Size() > 0
		}
	}
	return fields, hidden
}
