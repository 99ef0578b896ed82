package compat

import (
	"bytes"
	"compress/gzip"
	"flag"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/gcexportdata"
	"golang.org/x/tools/go/packages"
)

const (
	module   = "github.com/queuedlock/qlock"
	checkout = "../.."
	// The baseline has a file for each public package, with its export data. That
	// format belongs to x/tools, which go.mod pins, and not to the compiler.
	baselineDir    = "testdata"
	baselineSuffix = ".api.gz"
)

var release = flag.String("release", "", "replace the baseline with the API of the checkout in this `directory`")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// loadPublic returns the packages in dir that other modules can import.
func loadPublic(t *testing.T, dir string) (public []*types.Package) {
	t.Helper()
	all, err := packages.Load(&packages.Config{Dir: dir, Mode: packages.NeedName | packages.NeedFiles}, "./...")
	must(t, err)
	var paths []string
	for _, pkg := range all {
		if pkg.Name != "main" && len(pkg.GoFiles) > 0 && !slices.Contains(strings.Split(pkg.PkgPath, "/"), "internal") {
			paths = append(paths, pkg.PkgPath)
		}
	}
	loaded, err := packages.Load(&packages.Config{Dir: dir, Mode: packages.NeedName | packages.NeedTypes}, paths...)
	must(t, err)
	for _, pkg := range loaded {
		if len(pkg.Errors) > 0 {
			t.Fatalf("%s: %v", pkg.PkgPath, pkg.Errors)
		}
		public = append(public, pkg.Types)
	}
	return public
}

func baselineFiles(t *testing.T) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(baselineDir, "*"+baselineSuffix))
	must(t, err)
	return files
}

func writeBaseline(t *testing.T, public []*types.Package) {
	t.Helper()
	for _, file := range baselineFiles(t) {
		must(t, os.Remove(file))
	}
	must(t, os.MkdirAll(baselineDir, 0o750))
	for _, pkg := range public {
		var data bytes.Buffer
		zipped := gzip.NewWriter(&data)
		zipped.Comment = pkg.Path()
		// An empty file set leaves out the positions, and this machine's paths with them.
		must(t, gcexportdata.Write(zipped, token.NewFileSet(), pkg))
		must(t, zipped.Close())
		name := strings.ReplaceAll(strings.TrimPrefix(pkg.Path(), module+"/"), "/", "-") + baselineSuffix
		must(t, os.WriteFile(filepath.Join(baselineDir, name), data.Bytes(), 0o600))
	}
}

func readBaseline(t *testing.T) (public []*types.Package) {
	t.Helper()
	for _, file := range baselineFiles(t) {
		data, err := os.ReadFile(file)
		must(t, err)
		zipped, err := gzip.NewReader(bytes.NewReader(data))
		must(t, err)
		pkg, err := gcexportdata.Read(zipped, token.NewFileSet(), map[string]*types.Package{}, zipped.Comment)
		must(t, err)
		public = append(public, pkg)
	}
	return public
}

// breaks returns a line for each incompatible change from released to public.
func breaks(t *testing.T, released, public []*types.Package) string {
	t.Helper()
	var text strings.Builder
	report := apidiff.ModuleChanges(&apidiff.Module{Path: module, Packages: released}, &apidiff.Module{Path: module, Packages: public})
	must(t, report.TextIncompatible(&text, false))
	return text.String()
}

func TestTheReleasedAPIStillHolds(t *testing.T) {
	if *release != "" {
		writeBaseline(t, loadPublic(t, *release))
	}
	if found := breaks(t, readBaseline(t), loadPublic(t, checkout)); found != "" {
		t.Errorf("these changes would break users of the last release:\n%s", found)
	}
}

func TestAnIncompatibleChangeIsFound(t *testing.T) {
	// The release is made to have had one more function, and the checkout to lack a package.
	released := readBaseline(t)
	for _, pkg := range released {
		if pkg.Name() == "core" {
			pkg.Scope().Insert(types.NewFunc(token.NoPos, pkg, "Gone", types.NewSignatureType(nil, nil, nil, nil, nil, false)))
		}
	}
	public := slices.DeleteFunc(loadPublic(t, checkout), func(pkg *types.Package) bool { return pkg.Name() == "dedupe" })

	found := breaks(t, released, public)
	for _, want := range []string{"Gone: removed", "dedupe: removed"} {
		if !strings.Contains(found, want) {
			t.Errorf("%q is not in:\n%s", want, found)
		}
	}
}
