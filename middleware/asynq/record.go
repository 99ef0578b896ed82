package asynqlock

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/hibiken/asynq"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// Record is what the middleware has noted on a task.
type Record struct {
	// Parked says that the task is in the retry state because it was put back
	// to wait for its lock, and not because it failed.
	Parked bool
	// Skipped says that the task was completed unrun, by its [core.Policy].
	Skipped bool
	// Lock names the lock for which the task is parked or was skipped.
	Lock string
	// LastErr is the error of the task's last real failure, if it has had one.
	LastErr string
}

// RecordOf reads the middleware's notes on a task from an [asynq.Inspector].
func RecordOf(info *asynq.TaskInfo) Record {
	note := parseNote(info.LastErr)
	record := Record{LastErr: note.lastErr}
	var skip skipResult
	switch {
	case info.State == asynq.TaskStateRetry && note.place.Marker != "":
		record.Parked, record.Lock = true, note.place.Lock
	case info.State == asynq.TaskStateCompleted && json.Unmarshal(info.Result, &skip) == nil:
		record.Skipped, record.Lock = skip.Lock != "", string(skip.Lock)
	}
	return record
}

// skipResult is the result of a skipped task. As JSON it starts with skipPrefix.
type skipResult struct {
	Lock joblock.Name `json:"qlock_skipped"`
}

func skippedFor(lock string) []byte {
	result, _ := json.Marshal(skipResult{Lock: joblock.Name(lock)}) // a Name always encodes
	return result
}

const skipPrefix = `{"qlock_skipped":`

// putBackPrefix starts the error text of a put-back. That text is the only
// thing that a handler can have asynq store with a task that is to run again.
// lua/message.lua repeats it.
const putBackPrefix = "asynqlock["

func putBackTag(marker string) string { return putBackPrefix + marker + "]" }

// note is what a put-back's error text says. It carries the last real error,
// because asynq keeps one error for each task.
type note struct {
	place   joblock.Place
	lastErr string
}

// wrap returns the error that has asynq store the note.
func (n note) wrap(putBack *core.PutBack) error {
	text := fmt.Sprintf("%s lock %q", putBackTag(n.place.Marker), n.place.Lock)
	if n.place.Depth > 0 {
		text += fmt.Sprintf(", depth %d", n.place.Depth)
	}
	if n.lastErr != "" {
		text += fmt.Sprintf(", last error %q", n.lastErr)
	}
	if n.place.Marker != jobdriver.OrderMarker {
		text += fmt.Sprintf(", namespace %q", n.place.Namespace)
	}
	return fmt.Errorf("%s: %w", text, putBack)
}

const quoted = `("(?:[^"\\]|\\.)*")`

// notePattern also matches a tag alone, which is all that some releases write.
var notePattern = regexp.MustCompile(
	`^([^\]]+)\](?: lock ` + quoted + `(?:, depth (\d+))?(?:, last error ` + quoted + `)?(?:, namespace ` + quoted + `)?)?`)

// parseNote reads a task's last error. For a real one, the place is zero.
func parseNote(text string) note {
	// Middleware further out may have put words of its own in front.
	_, rest, _ := strings.Cut(text, putBackPrefix)
	parts := notePattern.FindStringSubmatch(rest)
	if parts == nil {
		return note{lastErr: text}
	}
	// A part that is absent does not parse, and so stays zero.
	n := note{place: joblock.Place{Marker: parts[1]}}
	n.place.Lock, _ = strconv.Unquote(parts[2])
	n.place.Depth, _ = strconv.Atoi(parts[3])
	n.lastErr, _ = strconv.Unquote(parts[4])
	n.place.Namespace, _ = strconv.Unquote(parts[5])
	return n
}
