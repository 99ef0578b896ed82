package faults

import (
	"bufio"
	"encoding/json"
	"os"
	"sync"

	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// reporter is a child's end of its reports to the test.
type reporter struct {
	mu  sync.Mutex
	out *bufio.Writer
}

func newReporter() *reporter { return &reporter{out: bufio.NewWriterSize(os.Stdout, 64<<10)} }

func (r *reporter) report(rep report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	_ = json.NewEncoder(r.out).Encode(rep) // the writer keeps its error for the last flush
}

func (r *reporter) flush() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.out.Flush()
}

// readReports returns when the child has ended.
func readReports(child *testserver.Child, record func(report)) {
	for line := range child.Lines {
		var rep report
		if json.Unmarshal([]byte(line), &rep) == nil { // SIGKILL can cut a line short
			record(rep)
		}
	}
}
