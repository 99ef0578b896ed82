package compat

import (
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
)

// A dump is loaded as its locks were at one of two times. Its jobs are always as they were when
// it was written, and so an hour or more from their fallback delay: only a wake can bring them.
const (
	justWritten time.Duration = 0
	// expired is after the liveness timeout of the process that wrote the dump.
	expired = time.Hour + time.Second
)

// onRedis stands for the locks' store beside the kinds of SQL database.
const onRedis sqltest.Kind = "redis"

// restored has all that a release stored in a dump.
type restored struct {
	rdb     *redis.Client // asynq's, and that of whatever else is on Redis
	lockDB  sqltest.Database
	riverDB sqltest.Database
	systems map[string]fleet.System

	resume string     // the id of the detached lease
	view   []string   // as the release saw it
	later  [][]string // what the release went on to write to Redis
}

// restore starts the servers, and loads a dump into it. It changes only the name of River's
// database and the times, which it moves so that elapsed has passed for the locks.
func restore(t *testing.T, file string, store sqltest.Kind, elapsed time.Duration) *restored {
	t.Helper()
	text, err := os.ReadFile(file)
	expect.OK(t, err)
	river, riverKind := fleet.River, sqltest.Postgres
	if store == sqltest.SQLite {
		river, riverKind = fleet.RiverSQLite, sqltest.SQLite
	}
	tasks, redisAddr := fleet.Asynq.Start(t)
	jobs, riverAddr := river.Start(t)
	in := &restored{
		rdb:     redis.NewClient(&redis.Options{Addr: redisAddr}),
		riverDB: sqltest.Database{Kind: riverKind, Addr: riverAddr},
		systems: map[string]fleet.System{"asynq": tasks, "river": jobs},
	}
	t.Cleanup(func() { _ = in.rdb.Close() })
	if store != onRedis {
		in.lockDB = store.StartEmpty(t)
	}
	database, _, _ := strings.Cut(path.Base(riverAddr), "?")
	in.load(t, strings.ReplaceAll(string(text), "test1", database), elapsed)
	return in
}

// client returns a client of the restored locks.
func (in *restored) client(t *testing.T) *core.Client {
	t.Helper()
	if in.lockDB.Kind == "" {
		return locktest.Client(t, in.rdb)
	}
	return in.lockDB.Client(t)
}

// lockTime matches a time or a token of the days in which the dumps were made.
var lockTime = regexp.MustCompile(`179\d{13}`)

// taskTimes matches the keys of asynq's whose scores are times in seconds.
var taskTimes = regexp.MustCompile(`^asynq:.*:(retry|scheduled|archived|completed)$`)

func (in *restored) load(t *testing.T, dump string, elapsed time.Duration) {
	t.Helper()
	var age time.Duration
	var lockSQL, riverSQL []string
	for line := range strings.Lines(dump) {
		if age != 0 {
			line = lockTime.ReplaceAllStringFunc(line, func(at string) string {
				return fmt.Sprint(number(t, at) + (age - elapsed).Microseconds())
			})
		}
		switch w := words(t, line); w[0] {
		case "time":
			age = time.Since(time.UnixMicro(number(t, w[1])))
		case "resume":
			in.resume = w[1]
		case "view":
			in.view = append(in.view, w[1])
		case "later":
			in.later = append(in.later, w[1:])
		case "sql":
			lockSQL = append(lockSQL, w[1])
		case "row":
			lockSQL = append(lockSQL, in.insertRow(w[1], w[2], w[3:]))
		case "river-sql":
			riverSQL = append(riverSQL, w[1])
		case "river":
			riverSQL = append(riverSQL,
				"INSERT INTO river_job SELECT * FROM json_populate_recordset(NULL::river_job, $rows$"+w[1]+"$rows$)",
				"SELECT setval('river_job_id_seq', 1000)") // past every id, and every position drawn from it
		default:
			if w[0] == "zadd" && taskTimes.MatchString(w[1]) {
				w[2] = fmt.Sprint(number(t, w[2]) + int64(age.Seconds()))
			}
			in.send(t, w)
		}
	}
	in.riverDB.Exec(t, append(riverSQL, in.moveJobs("scheduled_at", age), in.moveJobs("finalized_at", age))...)
	if in.lockDB.Kind != "" {
		in.lockDB.Exec(t, lockSQL...)
	}
}

func (in *restored) send(t *testing.T, words []string) {
	t.Helper()
	var command []any
	for _, word := range words {
		command = append(command, word)
	}
	expect.OK(t, in.rdb.Do(t.Context(), command...).Err())
}

// insertRow returns the statement for a row of the locks' tables.
func (in *restored) insertRow(table, columns string, values []string) string {
	bytes := "X'%x'"
	if in.lockDB.Kind == sqltest.Postgres {
		bytes = `'\x%x'`
	}
	for i, column := range strings.Split(columns, ", ") {
		if !slices.Contains([]string{"expires", "records", "state", "deadline", "due"}, column) {
			values[i] = fmt.Sprintf(bytes, values[i])
		}
	}
	return fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s)", table, columns, strings.Join(values, ", "))
}

// moveJobs returns the statement that adds d to a time of each of River's jobs.
func (in *restored) moveJobs(column string, d time.Duration) string {
	moved := "%[1]s + interval '%[2]d seconds'"
	if in.riverDB.Kind == sqltest.SQLite {
		moved = "datetime(%[1]s, '%[2]d seconds', 'subsec')"
	}
	return fmt.Sprintf("UPDATE river_job SET %[1]s = "+moved, column, int64(d.Seconds()))
}

func number(t *testing.T, text string) int64 {
	t.Helper()
	n, err := strconv.ParseInt(text, 10, 64)
	expect.OK(t, err)
	return n
}

// words reads a line of a dump, whose words are quoted as in Go.
func words(t *testing.T, line string) (list []string) {
	t.Helper()
	for line = strings.TrimSpace(line); line != ""; line = strings.TrimSpace(line) {
		quoted, err := strconv.QuotedPrefix(line)
		expect.OK(t, err)
		word, err := strconv.Unquote(quoted)
		expect.OK(t, err)
		list, line = append(list, word), line[len(quoted):]
	}
	return list
}
