// Package release builds code from the last release, for the tests and benchmarks that run
// beside it.
package release

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Commit is the last release, which git must have.
const Commit = "975bf69"

// Checkout returns a directory with the release's files, which lasts until the test ends.
func Checkout(tb testing.TB) string {
	tb.Helper()
	dir := tb.TempDir()
	archive := filepath.Join(dir, "source.tar")
	run(tb, "git", "-C", Root(tb), "archive", "--output", archive, Commit)
	run(tb, "tar", "-C", dir, "-xf", archive)
	return dir
}

// Root returns the directory of the present checkout.
func Root(tb testing.TB) string {
	tb.Helper()
	return strings.TrimSpace(run(tb, "git", "rev-parse", "--show-toplevel"))
}

// Build runs a go command that writes a binary, such as "build" or "test -c", on target in the
// integration module of a checkout. It returns the binary's path.
func Build(tb testing.TB, checkout, command, target string) string {
	tb.Helper()
	binary := filepath.Join(tb.TempDir(), "binary")
	args := append([]string{"-C", filepath.Join(checkout, "integration")}, strings.Fields(command)...)
	run(tb, "go", append(args, "-o", binary, target)...)
	return binary
}

func run(tb testing.TB, program string, args ...string) string {
	tb.Helper()
	output, err := exec.CommandContext(tb.Context(), program, args...).CombinedOutput()
	if err != nil {
		tb.Fatalf("%s %q: %v\n%s", program, args, err, output)
	}
	return string(output)
}
