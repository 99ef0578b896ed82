package compat

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"

	"github.com/queuedlock/qlock/internal/testing/expect"
)

const (
	module   = "github.com/queuedlock/qlock/"
	checkout = "../.."
	baseline = "testdata/api.txt"
)

var release = flag.String("release", "", "add the missing types in "+baseline+" from this `checkout`")

// load returns the packages of the checkout in dir.
func load(t *testing.T, dir string) (all []*types.Package) {
	t.Helper()
	config := &packages.Config{Dir: dir, Mode: packages.NeedName | packages.NeedTypes}
	loaded, err := packages.Load(config, "./core/...", "./dedupe/...", "./middleware/...", "./store/...")
	expect.OK(t, err)
	for _, pkg := range loaded {
		if len(pkg.Errors) > 0 {
			t.Fatalf("%s: %v", pkg.PkgPath, pkg.Errors)
		}
		all = append(all, pkg.Types)
	}
	return all
}

// breaks returns a message for each line of a baseline that is not true of pkgs.
func breaks(lines []string, pkgs []*types.Package) (found []string) {
	for i, now := range describe(lines, pkgs) {
		if now != lines[i] {
			found = append(found, fmt.Sprintf("released: %s\n     now: %s", lines[i], now))
		}
	}
	return found
}

func TestTheReleasedAPIStillHolds(t *testing.T) {
	text, err := os.ReadFile(baseline)
	expect.OK(t, err)
	lines := strings.Split(string(text), "\n")
	if *release != "" {
		for i, described := range describe(lines, load(t, *release)) {
			if !strings.Contains(lines[i], " ") && !strings.HasSuffix(described, gone) {
				lines[i] = described
			}
		}
		expect.OK(t, os.WriteFile(baseline, []byte(strings.Join(lines, "\n")), 0o600))
	}
	for _, found := range breaks(lines, load(t, checkout)) {
		t.Errorf("this would break users of the last release:\n%s", found)
	}
}

// compile returns a package "core" that is made of source, and the package "driver" that it may use.
func compile(t *testing.T, source string) []*types.Package {
	t.Helper()
	var pkgs imported
	for _, text := range []string{
		"package driver; type Job struct{ ID string }; type Setting func(*int)",
		`package core; import "driver"; var _ driver.Job` + "\n" + source,
	} {
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, "", text, 0)
		expect.OK(t, err)
		pkg, err := (&types.Config{Importer: pkgs}).Check(module+file.Name.Name, files, []*ast.File{file}, nil)
		expect.OK(t, err)
		pkgs = append(pkgs, pkg)
	}
	return pkgs
}

// imported gives its first package for every import.
type imported []*types.Package

func (i imported) Import(string) (*types.Package, error) { return i[0], nil }

func TestOnlyAChangeToWhatTheDocsShowIsABreak(t *testing.T) {
	const released = `
type Job struct{ ID string; Queue string }
type Client struct{}
type Option func(*int)
type Observer interface{ Observe(Job) }
func (*Client) Do(name string, job Job) error { return nil }
func New(opts ...Option) *Client { return nil }
func WithObserver(Observer) Option { return nil }
func Validate() {}`
	shown := []string{"core.Client", "core.Client.Do", "core.Job", "core.Job.ID", "core.New", "core.WithObserver", "~core.Observer"}
	lines := describe(shown, compile(t, released))
	for change, tc := range map[string]struct {
		edits  []string
		broken string
	}{
		"a function goes":          {[]string{"func New", "func Open"}, "core.New"},
		"a method goes":            {[]string{"Do(", "Run("}, "core.Client.Do"},
		"a parameter changes":      {[]string{"name string", "name []byte"}, "core.Client.Do"},
		"a field changes":          {[]string{"ID string", "ID int"}, "core.Job.ID"},
		"an interface grows":       {[]string{"Observe(Job)", "Observe(Job); Flush()"}, "~core.Observer"},
		"an option no longer fits": {[]string{"Observer) Option", "Observer) driver.Setting"}, "core.WithObserver"},

		"an unshown function goes":    {[]string{"func Validate() {}", ""}, ""},
		"an unshown field changes":    {[]string{"Queue string", "Queue int"}, ""},
		"a parameter is renamed":      {[]string{"name string", "lock string"}, ""},
		"a type goes behind an alias": {[]string{"struct{ ID string; Queue string }", "= driver.Job"}, ""},
		"an unshown type moves":       {[]string{"type Option func(*int)", "", "Option", "driver.Setting"}, ""},
	} {
		found := breaks(lines, compile(t, strings.NewReplacer(tc.edits...).Replace(released)))
		if got := strings.Join(found, "\n"); (got == "") != (tc.broken == "") || !strings.Contains(got, tc.broken) {
			t.Errorf("%s: found %q, want a break of %q", change, got, tc.broken)
		}
	}
}
