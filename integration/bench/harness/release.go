package harness

import (
	"maps"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/queuedlock/qlock/integration/release"
)

// Builds is one program, built from the last release and from the present code.
type Builds map[string]string

// BuildBoth builds a main file that uses only documented names.
func BuildBoth(b *testing.B, file string) Builds {
	program, err := filepath.Abs(file)
	Check(b, err)
	return Builds{
		"release": release.Build(b, release.Checkout(b), "build", program),
		"present": release.Build(b, release.Root(b), "build", program),
	}
}

// Compare runs the two in turn. Each prints one figure, whose median it reports for the present
// code, alone and over the release's.
func (builds Builds) Compare(b *testing.B, rounds int, unit string, args ...string) {
	r := Interleave(rounds, maps.Keys(builds), func(_ int, name string) Figures {
		output, err := exec.Command(builds[name], args...).Output()
		Check(b, err)
		figure, err := strconv.ParseFloat(string(output), 64)
		Check(b, err)
		return Figures{unit: figure}
	})
	b.ReportMetric(r["present"].Median(unit), unit)
	b.ReportMetric(r["present"].Median(unit)/r["release"].Median(unit), "x-release")
	b.ReportMetric(0, "ns/op")
}
