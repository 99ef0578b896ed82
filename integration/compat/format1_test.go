package compat

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// words reads a line of the dump, whose words are quoted as in Go.
func words(t *testing.T, line string) (list []string) {
	t.Helper()
	for line = strings.TrimSpace(line); line != ""; line = strings.TrimSpace(line) {
		quoted, err := strconv.QuotedPrefix(line)
		must(t, err)
		word, err := strconv.Unquote(quoted)
		must(t, err)
		list, line = append(list, word), line[len(quoted):]
	}
	return list
}

// lockTime matches a time or a token of the days in which the dump was made.
var lockTime = regexp.MustCompile(`179\d{13}`)

// loadDump fills Redis and River's database, and returns the id of the detached
// lease. It changes only the database's name and the times, which it moves to the
// present so that nothing has lapsed and no job is due.
func loadDump(t *testing.T, rdb *redis.Client, postgres string) (resume string) {
	t.Helper()
	text, err := os.ReadFile("testdata/format1/dump.txt")
	must(t, err)
	conn, err := pgx.Connect(t.Context(), postgres)
	must(t, err)
	defer conn.Close(t.Context())
	number := func(text string) int64 {
		n, err := strconv.ParseInt(text, 10, 64)
		must(t, err)
		return n
	}
	var age time.Duration
	for line := range strings.Lines(strings.ReplaceAll(string(text), "test1", conn.Config().Database)) {
		line = lockTime.ReplaceAllStringFunc(line, func(at string) string { return fmt.Sprint(number(at) + age.Microseconds()) })
		switch w := words(t, line); w[0] {
		case "time":
			age = time.Since(time.UnixMicro(number(w[1])))
		case "resume":
			resume = w[1]
		case "river":
			_, err := conn.Exec(t.Context(), "INSERT INTO river_job SELECT * FROM json_populate_recordset(NULL::river_job, $1::text::json)", w[1])
			must(t, err)
			_, err = conn.Exec(t.Context(), "UPDATE river_job SET scheduled_at = scheduled_at + $1", age)
			must(t, err)
		default:
			if strings.HasSuffix(w[1], ":retry") {
				w[2] = fmt.Sprint(number(w[2]) + int64(age.Seconds()))
			}
			var command []any
			for _, word := range w {
				command = append(command, word)
			}
			must(t, rdb.Do(t.Context(), command...).Err())
		}
	}
	return resume
}

func TestWhatTheReleaseStoredOpensWhole(t *testing.T) {
	tasks, addr := fleet.Asynq.Start(t)
	jobs, postgres := fleet.River.Start(t)
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { _ = rdb.Close() })
	resume := loadDump(t, rdb, postgres)
	locks, ctx := locktest.Client(t, rdb), t.Context()

	t.Run("a held lock", func(t *testing.T) {
		_, err := locks.TryAcquire(ctx, "held")
		busy, _ := errors.AsType[*core.BusyError](err)
		if busy == nil || busy.Holder.Client.Label != "released" || busy.Holder.TTL != time.Hour || busy.Holder.Metadata["order"] != "7 & 8" {
			t.Errorf("got %v", err)
		}
	})
	t.Run("a detached lease", func(t *testing.T) {
		lease, err := locks.Resume(ctx, "detached", resume)
		must(t, err)
		must(t, lease.Extend(ctx, time.Minute))
		must(t, lease.Release(ctx))
		locktest.Hold(t, locks, "detached")
	})
	t.Run("cache entries", func(t *testing.T) {
		cache := dedupe.New[string](locks, rdb, "reports")
		load := func(context.Context) (string, error) { return "loaded again", nil }
		if value, err := cache.Get(ctx, "present", load); value != "a report" || err != nil {
			t.Errorf("got %q, %v", value, err)
		}
		if value, err := cache.Get(ctx, "missing", load); !errors.Is(err, dedupe.ErrNotFound) {
			t.Errorf("got %q, %v", value, err)
		}
	})
	t.Run("a wait queue with parked jobs", func(t *testing.T) {
		var line []string
		for request, err := range locks.Line(ctx, "queue") {
			must(t, err)
			line = append(line, fmt.Sprint(request.State, " ", request.Priority, " ", request.Job.ID))
		}
		want := []string{"waiting 5 ", "waiting 0 ", "parked 0 queue-0", "parked 0 1", "parked 0 queue-2", "parked 0 2"}
		if !slices.Equal(line, want) {
			t.Fatalf("the line is %q, want %q", line, want)
		}

		ran := make(chan string, 4)
		for _, system := range []fleet.System{tasks, jobs} {
			stop, err := system.Serve(fleet.Server{
				Workers: 2, Brisk: true, Locks: locks, Delivered: func(fleet.Job) {},
				Handle: func(_ context.Context, job fleet.Job) error { ran <- job.Name; return nil },
			})
			must(t, err)
			defer stop()
		}
		for range 3 { // the holder and the waiters, whose process is gone
			_, err := locks.ForceUnlock(ctx, "queue")
			must(t, err)
		}
		// Their back-stop is an hour away, so only a wake can bring them.
		got := []string{testserver.Receive(t, ran), testserver.Receive(t, ran), testserver.Receive(t, ran), testserver.Receive(t, ran)}
		if slices.Sort(got); !slices.Equal(got, []string{"queue-0", "queue-1", "queue-2", "queue-3"}) {
			t.Errorf("%q ran", got)
		}
	})
}
