package compat

import (
	"fmt"
	"go/types"
	"regexp"
	"slices"
	"strings"
)

// gone stands for the type of a name that does not exist.
const gone = "is gone"

// unshownName matches the name of a type that the docs do not show.
var unshownName = regexp.MustCompile(`~[\w/]+\.\w+`)

// describer writes types as the baseline does. It calls each of the module's types by its
// name there, wherever that type is declared now.
type describer struct {
	packages map[string]*types.Package // by their paths in the module
	types    map[string]*types.TypeName
	names    map[*types.TypeName]string
	// expected has the unshown names that the present line has yet to mention.
	expected []string
}

// describe returns the lines of a baseline, with the types that their names have in pkgs.
func describe(lines []string, pkgs []*types.Package) []string {
	d := describer{map[string]*types.Package{}, map[string]*types.TypeName{}, map[*types.TypeName]string{}, nil}
	for _, pkg := range pkgs {
		d.packages[strings.TrimPrefix(pkg.Path(), module)] = pkg
	}
	for _, line := range lines {
		name, _, _ := strings.Cut(line, " ")
		if object, ok := d.lookUp(name).(*types.TypeName); ok {
			if named, ok := types.Unalias(object.Type()).(*types.Named); ok {
				d.bind(name, named.Obj())
			}
		}
	}
	now := slices.Clone(lines)
	for i, line := range lines {
		if name, was, _ := strings.Cut(line, " "); name != "" && name != "#" {
			d.expected = unshownName.FindAllString(was, -1)
			now[i] = name + " " + d.object(d.lookUp(name))
		}
	}
	return now
}

func (d *describer) bind(name string, object *types.TypeName) {
	d.types[name], d.names[object] = object, name
}

// lookUp finds "core.New" or "core.Client.Do", or returns nil. It finds an unshown type only
// once an earlier line has mentioned it.
func (d *describer) lookUp(name string) types.Object {
	parts := strings.Split(name, ".")
	var object types.Object
	switch {
	case len(parts) < 2:
	case d.types[parts[0]+"."+parts[1]] != nil:
		object = d.types[parts[0]+"."+parts[1]]
	case d.packages[parts[0]] != nil:
		object = d.packages[parts[0]].Scope().Lookup(parts[1])
	}
	if object != nil && len(parts) > 2 {
		object, _, _ = types.LookupFieldOrMethod(object.Type(), true, nil, parts[2])
	}
	return object
}

func (d *describer) object(object types.Object) string {
	switch object := object.(type) {
	case *types.TypeName:
		return "type " + d.form(object.Type().Underlying())
	case *types.Func:
		return d.text(object.Type())
	case *types.Const:
		return "const " + d.text(object.Type())
	case *types.Var:
		return "var " + d.text(object.Type())
	default:
		return gone
	}
}

// form describes a type only as far as users can write its like.
func (d *describer) form(underlying types.Type) string {
	text := d.text(underlying)
	if _, isStruct := underlying.(*types.Struct); isStruct || strings.Contains(text, "private") {
		return "opaque"
	}
	return text
}

func (d *describer) text(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		return d.name(t.Obj()) + bracketed(t.TypeArgs().Len(), func(i int) string { return d.text(t.TypeArgs().At(i)) })
	case *types.TypeParam:
		return fmt.Sprint("T", t.Index())
	case *types.Pointer:
		return "*" + d.text(t.Elem())
	case *types.Slice:
		return "[]" + d.text(t.Elem())
	case *types.Map:
		return "map[" + d.text(t.Key()) + "]" + d.text(t.Elem())
	case *types.Signature:
		params := t.TypeParams()
		constraints := bracketed(params.Len(), func(i int) string { return d.text(params.At(i).Constraint()) })
		return strings.TrimSuffix("func"+constraints+d.tuple(t.Params(), t.Variadic())+" "+d.tuple(t.Results(), false), " ()")
	case *types.Interface:
		method := func(i int) string { return t.Method(i).Name() + " " + d.text(t.Method(i).Type()) }
		return "interface{" + joined(t.NumMethods(), method) + "}"
	default:
		return t.String()
	}
}

func (d *describer) tuple(vars *types.Tuple, variadic bool) string {
	return "(" + joined(vars.Len(), func(i int) string {
		text := d.text(vars.At(i).Type())
		if variadic && i == vars.Len()-1 {
			return "..." + strings.TrimPrefix(text, "[]")
		}
		return text
	}) + ")"
}

// name gives an unshown type the name that the baseline has at its first mention.
func (d *describer) name(object *types.TypeName) string {
	if object.Pkg() == nil {
		return object.Name()
	}
	name, isOurs := strings.CutPrefix(object.Pkg().Path()+"."+object.Name(), module)
	known := d.names[object]
	switch {
	case !isOurs:
		return name
	case !object.Exported():
		return "private"
	case known != "" && known[0] != '~':
		return known
	}
	name = "~" + name
	if len(d.expected) > 0 {
		if d.types[d.expected[0]] == nil {
			name = d.expected[0]
		}
		d.expected = d.expected[1:]
	}
	if known == "" {
		if d.types[name] != nil { // another type has that name in the baseline
			name += "'"
		}
		d.bind(name, object)
	}
	return d.names[object]
}

func joined(n int, item func(int) string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = item(i)
	}
	return strings.Join(items, ", ")
}

func bracketed(n int, item func(int) string) string {
	if n == 0 {
		return ""
	}
	return "[" + joined(n, item) + "]"
}
