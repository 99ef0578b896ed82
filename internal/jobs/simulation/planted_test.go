package simulation

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// A simulation that passes proves little unless it can fail. So this builds it with one bug at a time.
func TestSoakFindsPlantedBugs(t *testing.T) {
	skipUnlessSoaking(t)
	for name, bug := range map[string]struct{ file, right, wrong, finding string }{
		"a job that waits for its retry holds nobody up": {
			"../ordering/ordering.go", "return j.State == jobdriver.Gone ||",
			"return j.State == jobdriver.Gone || j.State == jobdriver.Scheduled && j.HasFailed ||", "order:",
		},
		"a job frees its locks before its work": {
			"../../../core/parker.go", "if err = fn(ctx); err == nil {",
			"ctx = context.WithoutCancel(ctx)\nif _, err = free(ctx), fn(ctx); err == nil {", "exclusion:",
		},
		"nobody checks a lock whose whole line is parked": {
			"../parking/check.go", "for _, lock := range result.Due {", "for _, lock := range result.Due[:0] {", "progress:",
		},
		"jobs stand in a further lock by their arrival": {
			"../../store/queue/rounds.go", "n := t.numberInRound(terms)", "n := int64(0)", "starvation:",
		},
		"a job is coalesced into one that already runs": {
			"../parking/job_wait.go", "p.Status.Ahead > 0 && j.coalesce(ctx, r) {",
			"(p.Status.Ahead == 0 || j.coalesce(ctx, r)) {\nr.Withdraw()", "loss:",
		},
	} {
		t.Run(name, func(t *testing.T) {
			overlay := overlayWith(t, bug.file, bug.right, bug.wrong)
			output, err := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-run", "TestJobsKeep").CombinedOutput()
			if err == nil || !strings.Contains(string(output), bug.finding) {
				t.Errorf("want a failure with %q, got %v:\n%s", bug.finding, err, output)
			}
			_, seed, _ := strings.Cut(string(output), "QLOCK_SEED=")
			t.Log("found by seed", strings.Fields(seed + " none")[0])
		})
	}
}

// overlayWith returns the file for go's -overlay that replaces one text of a source file.
func overlayWith(t *testing.T, file, right, wrong string) string {
	source, err := os.ReadFile(file)
	if err != nil || strings.Count(string(source), right) != 1 {
		t.Fatalf("%s must have %q once: %v", file, right, err)
	}
	write := func(name string, content []byte) string {
		path := filepath.Join(t.TempDir(), name)
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	changed := write("changed.go", []byte(strings.Replace(string(source), right, wrong, 1)))
	overlay, _ := json.Marshal(map[string]map[string]string{"Replace": {file: changed}}) // texts always encode
	return write("overlay.json", overlay)
}
