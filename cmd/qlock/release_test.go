//go:build unix

package main

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report/reporttest"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	riverlock "github.com/queuedlock/qlock/middleware/river"
)

func TestReleaseOrderedAsksAndThenWakesAsynqsTasks(t *testing.T) {
	s := newShell(t)
	tasks, tlsAddr, _ := testserver.StartRedisTLS(t)
	jobs := reporttest.Start(t, s.server, tasks)
	jobs.Retry("a", 2)
	jobs.Halt("z", 1)
	jobs.Stop()

	s.run(exit.Failure, "release-ordered", "--asynq", tasks.URL()).says("asynq at "+tasks.Addr, "Go ahead?", "nothing was changed")
	s.run(0, "ls").says("halted")
	p := s.command("release-ordered", "--asynq", tasks.URL())
	p.Stdin = strings.NewReader("y\n")
	p.start().exits(0).says("Woke 3 jobs.")
	for _, id := range []string{"a-0", "a-1", "z-0"} {
		if info, err := jobs.Tasks.GetTaskInfo("default", id); err != nil || info.State != asynq.TaskStatePending {
			t.Errorf("%+v: %v", info, err)
		}
	}
	s.run(0, "ls").says("No locks are in use")

	pem := tasks.Client(t).ConfigGet(t.Context(), "tls-cert-file").Val()["tls-cert-file"]
	s.run(0, "release-ordered", "--asynq", "rediss://"+tlsAddr, "--cacert", pem, "--yes", "--json").says(`{"woken":0}`)
}

type syncArgs struct{}

func (syncArgs) Kind() string { return "sync" }

// releaseRiver leaves two jobs behind one that waits for a retry, and releases them.
func releaseRiver[TTx any](s *shell, driver riverdriver.Driver[TTx], schema string, opts []riverlock.Option, flags ...string) {
	t, ctx, silent := s.T, s.Context(), slog.New(slog.DiscardHandler)
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Schema: schema, Logger: silent})
	expect.OK(t, err)
	_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	expect.OK(t, err)
	locks, workers := locktest.Client(t, s.server.Client(t)), river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(context.Context, *river.Job[syncArgs]) error { return errors.New("failed on purpose") }))
	middleware := riverlock.New(locks, driver, riverlock.JobKind(), append(opts, riverlock.WithSchema(schema), riverlock.WithPolicy(core.PolicyOrdered))...)
	client, err := river.NewClient(driver, &river.Config{
		Schema: schema, Logger: silent, Workers: workers, RetryPolicy: inAnHour{}, Middleware: []rivertype.Middleware{middleware},
		Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 2}},
	})
	expect.OK(t, err)
	for range 3 {
		_, err := client.Insert(ctx, syncArgs{}, nil)
		expect.OK(t, err)
	}
	count := func(state rivertype.JobState) int {
		list, err := client.JobList(ctx, river.NewJobListParams().States(state))
		expect.OK(t, err)
		return len(list.Jobs)
	}
	expect.OK(t, client.Start(ctx))
	watch := s.start("watch", "sync", "--interval", "50ms").await("retries at")
	testserver.Eventually(t, "two deferred jobs", func() bool { return count(rivertype.JobStateScheduled) == 2 })
	expect.OK(t, client.Stop(ctx))
	expect.OK(t, locks.Close())
	watch.says("2 jobs behind")
	s.run(0, "show", "--job", "3").says("Give ", "--river URL")
	withoutNamespace := flags[:min(len(flags), 4)]
	s.run(0, append([]string{"show", "--job", "3"}, withoutNamespace...)...).says("job default/3 waits for job default/1")

	s.run(0, append([]string{"release-ordered", "--yes"}, flags...)...).says("Woke 2 jobs.")
	if n := count(rivertype.JobStateAvailable); n != 2 {
		t.Errorf("%d jobs are available", n)
	}
	s.run(0, "ls").says("No locks are in use")
}

type inAnHour struct{}

func (inAnHour) NextRetry(*rivertype.JobRow) time.Time { return time.Now().Add(time.Hour) }

func TestReleaseOrderedWakesRiversJobsOnPostgres(t *testing.T) {
	s := newShell(t)
	url := testserver.PostgresDatabase(t)
	pool, err := pgxpool.New(t.Context(), url)
	expect.OK(t, err)
	t.Cleanup(pool.Close)
	_, err = pool.Exec(t.Context(), "CREATE SCHEMA jobs")
	expect.OK(t, err)
	releaseRiver(s, riverpgxv5.New(pool), "jobs", []riverlock.Option{riverlock.WithNamespace("billing")},
		"--river", url, "--schema", "jobs", "--namespace", "billing")

	withPassword := strings.Replace(url, "@", ":hunter2@", 1)
	s.run(exit.Failure, "release-ordered", "--river", withPassword, "--yes").says("River's table", "--schema", "does not exist").omits("hunter2")
	s.run(exit.Failure, "release-ordered", "--river", withPassword, "--schema", "jobs").says("Go ahead?").omits("hunter2")
}

func TestReleaseOrderedWakesRiversJobsOnSQLite(t *testing.T) {
	s := newShell(t)
	path := filepath.Join(t.TempDir(), "my #1 100%.db")
	db, err := sql.Open("sqlite", path+"?_pragma=synchronous(OFF)&_pragma=busy_timeout(10000)")
	expect.OK(t, err)
	db.SetMaxOpenConns(1)
	t.Cleanup(func() { _ = db.Close() })
	releaseRiver(s, riversqlite.New(db), "", nil, "--river", "sqlite:"+path)
}

func TestReleaseOrderedFailsClearlyAndKeepsPasswords(t *testing.T) {
	s := newShell(t)
	dir, closed, mute := t.TempDir(), testserver.FreeAddr(t), testserver.NewProxy(t, s.server.Addr)
	mute.Blackhole()
	expect.OK(t, os.WriteFile(filepath.Join(dir, "empty"), nil, 0o600))
	expect.OK(t, os.WriteFile(filepath.Join(dir, "text"), []byte(strings.Repeat("no database ", 100)), 0o600))
	for _, c := range []struct {
		code int
		says string
		args []string
	}{
		{exit.Usage, "exactly one", nil},
		{exit.Usage, "exactly one", []string{"--asynq", s.url, "--river", "sqlite:x"}},
		{exit.Usage, "needs --river", []string{"--asynq", s.url, "--schema", "jobs"}},
		{exit.Usage, "--namespace", []string{"--asynq", s.url, "--namespace", ""}},
		{exit.Usage, "identifier", []string{"--river", "sqlite:x", "--schema", "a b"}},
		{exit.Usage, "unknown command", []string{"postgres://u:hunter2@" + closed}},
		{exit.Usage, "--asynq: the Redis URL", []string{"--asynq", "postgres://u:hunter2@" + closed}},
		{exit.Usage, "sqlite:PATH", []string{"--river", "mysql://u:hunter2@" + closed}},
		{exit.Usage, "malformed", []string{"--river", "postgres://u:hunter2/x@" + closed}},
		{exit.Usage, "malformed", []string{"--river", "postgres://" + closed + "/db?password=hunter2&sslmode=wrong"}},
		{exit.Unavailable, "--asynq", []string{"--asynq", "redis://u:hunter2@" + closed}},
		{exit.Unavailable, "refused", []string{"--river", "postgres://u:hunter2@" + closed + "/db"}},
		{exit.Unavailable, "no answer", []string{"--river", "postgres://u:hunter2@" + mute.Addr + "/db", "--timeout", "3s"}},
		{exit.Unavailable, "no such file", []string{"--river", "sqlite:" + dir + "/missing"}},
		{exit.Unavailable, "not a database", []string{"--river", "sqlite:" + dir + "/text"}},
		{exit.Failure, "River's table", []string{"--river", "sqlite:" + dir + "/empty"}},
		{exit.Failure, "no asynq queues", []string{"--asynq", s.url}},
	} {
		s.run(c.code, append([]string{"release-ordered", "--yes"}, c.args...)...).says(c.says).omits("hunter2", "Woke")
	}
	if files, err := os.ReadDir(dir); err != nil || len(files) != 2 {
		t.Fatalf("the directory has %v: %v", files, err)
	}
}
