package options

import (
	"go/types"
	"maps"
	"slices"
	"testing"

	"golang.org/x/tools/go/packages"
)

func TestTheTableHasEveryOptionAndPolicy(t *testing.T) {
	loaded, err := packages.Load(&packages.Config{Mode: packages.NeedTypes}, "github.com/queuedlock/qlock/core")
	if err != nil || packages.PrintErrors(loaded) > 0 {
		t.Fatalf("cannot load core: %v", err)
	}
	scope := loaded[0].Types.Scope()
	var options []string
	var columns []column
	for _, name := range scope.Names() { // they are sorted
		switch object := scope.Lookup(name); {
		case !object.Exported():
		case gives(object, scope.Lookup("Option").Type()):
			options = append(options, name)
		case gives(object, scope.Lookup("Policy").Type()):
			columns = append(columns, column(name))
		}
	}
	if rows := slices.Sorted(maps.Keys(table)); !slices.Equal(rows, options) {
		t.Errorf("the table has the options\n%v, but core has\n%v", rows, options)
	}
	if tested := slices.Sorted(maps.Keys(policies)); !slices.Equal(tested, columns) {
		t.Errorf("the table has the policies\n%v, but core has\n%v", tested, columns)
	}
}

// gives reports whether object is a value of the type want, or a function that returns one.
func gives(object types.Object, want types.Type) bool {
	if signature, ok := object.Type().(*types.Signature); ok {
		wanted := func(result *types.Var) bool { return types.Identical(result.Type(), want) }
		return slices.ContainsFunc(slices.Collect(signature.Results().Variables()), wanted)
	}
	_, isType := object.(*types.TypeName)
	return !isType && types.Identical(object.Type(), want)
}
