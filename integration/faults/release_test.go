package faults

import (
	"os/exec"
	"path/filepath"
	"testing"
)

// released is the commit whose workers must be able to share locks with this one's.
const released = "975bf69"

// Half of the workers are built from the released commit, as in a rolling deploy.
func TestSoakBesideTheRelease(t *testing.T) {
	suite(t, onRedis, soakLength(t)/4, buildReleased(t))
}

// buildReleased returns this package's test binary as it was in the released
// commit, which git must have.
func buildReleased(t *testing.T) string {
	dir := t.TempDir()
	archive, binary := filepath.Join(dir, "source.tar"), filepath.Join(dir, "worker")
	for _, step := range [][]string{
		{"git", "-C", "../..", "archive", "--output", archive, released},
		{"tar", "-C", dir, "-xf", archive},
		{"go", "-C", filepath.Join(dir, "integration"), "test", "-c", "-o", binary, "./faults"},
	} {
		if output, err := exec.CommandContext(t.Context(), step[0], step[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%q: %v\n%s", step, err, output)
		}
	}
	return binary
}
