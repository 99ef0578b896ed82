// Package consumer uses qlock as a stranger would: from a git repository, in a
// module outside the checkout.
package consumer

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func run(t *testing.T, dir string, command ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, out)
	}
	return strings.TrimSpace(string(out))
}

// awaitLog runs program until it logs want, and then kills it.
func awaitLog(t *testing.T, program, want string) {
	t.Helper()
	ctx, kill := context.WithTimeout(t.Context(), time.Minute)
	cmd := exec.CommandContext(ctx, program)
	defer func() { kill(); _ = cmd.Wait() }()
	stderr, err := cmd.StderrPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if t.Log(lines.Text()); strings.Contains(lines.Text(), want) {
			return
		}
	}
	t.Errorf("%s did not log %q", program, want)
}

// service lists the versions of a program that is not up to date. Adding qlock must not raise them.
var service = []string{
	"github.com/hibiken/asynq@v0.25.1",
	"github.com/jackc/pgx/v5@v5.9.2",
	"github.com/redis/go-redis/v9@v9.7.3",
	"github.com/riverqueue/river@v0.39.0",
	"github.com/riverqueue/river/riverdriver/riverdatabasesql@v0.39.0",
}

// publish commits the work tree to a new repository, and returns its directory.
func publish(t *testing.T) string {
	t.Helper()
	repo := t.TempDir()
	run(t, repo, "git", "init", "-q", "-b", "main")
	run(t, "../..", "git", "--git-dir", filepath.Join(repo, ".git"), "--work-tree", ".", "add", ".")
	run(t, repo, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false", "commit", "-qm", "test")
	run(t, repo, "git", "checkout", "-q", ".")
	return repo
}

// newApp returns a module with the programs of testdata, which does not require qlock yet.
func newApp(t *testing.T) string {
	t.Helper()
	app := t.TempDir()
	if err := os.CopyFS(app, os.DirFS("testdata")); err != nil {
		t.Fatal(err)
	}
	run(t, app, "go", "mod", "init", "example.com/app")
	for _, version := range service {
		run(t, app, "go", "mod", "edit", "-require", version)
	}
	return app
}

// recipe returns the README's shell block that has text, for the checkout in repo.
func recipe(t *testing.T, text, repo string) string {
	t.Helper()
	readme, err := os.ReadFile("../../README.md")
	if err != nil {
		t.Fatal(err)
	}
	block := regexp.MustCompile("```sh\n([^`]*" + regexp.QuoteMeta(text) + "[^`]*)```").FindSubmatch(readme)
	if block == nil {
		t.Fatalf("the README has no commands with %q", text)
	}
	return strings.ReplaceAll(string(block[1]), "/path/to/qlock", repo)
}

func expectVersionsKept(t *testing.T, app string) {
	t.Helper()
	for _, want := range service {
		path, _, _ := strings.Cut(want, "@")
		if got := run(t, app, "go", "list", "-m", "-f", "{{.Path}}@{{.Version}}", path); got != want {
			t.Errorf("adding qlock changed %s to %s", want, got)
		}
	}
}

func isolate(t *testing.T) {
	t.Helper()
	t.Setenv("GIT_CONFIG_GLOBAL", filepath.Join(t.TempDir(), "gitconfig"))
	t.Setenv("GIT_ALLOW_PROTOCOL", "file")
	t.Setenv("GOSUMDB", "off")
	t.Setenv("GOBIN", t.TempDir())
	t.Setenv("GOFLAGS", run(t, ".", "go", "env", "GOFLAGS")+" -buildvcs=false -modcacherw")
}

// A module cache of its own keeps this version out of the developer's. Every dependency would
// be compiled again from there, so this only resolves the builds. TestWithACheckout runs them.
func TestThroughGit(t *testing.T) {
	isolate(t)
	app := newApp(t)
	downloads := filepath.Join(run(t, ".", "go", "env", "GOMODCACHE"), "cache", "download")
	t.Setenv("GOPROXY", "file://"+downloads+","+run(t, ".", "go", "env", "GOPROXY"))
	t.Setenv("GOMODCACHE", t.TempDir())

	const dryRun = `go() { if [ "$1" = install ]; then command go install -n "$2" 2>"$GOBIN/log" || { tail "$GOBIN/log"; false; }; else command go "$@"; fi; }`
	run(t, app, "sh", "-ec", dryRun+"\n"+recipe(t, "git config", publish(t))+"go list -deps ./...")
	expectVersionsKept(t, app)
}

func TestWithACheckout(t *testing.T) {
	isolate(t)
	redis, repo, app := testserver.StartRedis(t), publish(t), newApp(t)
	run(t, app, "sh", "-ec", recipe(t, "go mod edit", repo))
	run(t, app, "go", "build", "-o", "bin/", "./...")

	t.Run("a service keeps its old versions, and runs a parked job on asynq and on River", func(t *testing.T) {
		expectVersionsKept(t, app)
		out := run(t, app, "bin/service", testserver.StartRedis(t).Addr, testserver.StartPostgres(t))
		for _, want := range []string{"parked: 2", "asynq ran attempt 1", "River ran attempt 1"} {
			if !strings.Contains(out, want) {
				t.Errorf("the output lacks %q:\n%s", want, out)
			}
		}
	})
	t.Run("the README's program runs a task under its lock", func(t *testing.T) {
		client := asynq.NewClient(asynq.RedisClientOpt{Addr: redis.Addr})
		defer client.Close()
		if _, err := client.Enqueue(asynq.NewTask("account:sync", []byte(`{"account_id": 7}`))); err != nil {
			t.Fatal(err)
		}
		t.Setenv("REDIS_ADDR", redis.Addr)
		awaitLog(t, filepath.Join(app, "bin/job"), "syncing under the lock account:7")
	})
	t.Run("core links no job queue, SQL driver, embedded server or telemetry", func(t *testing.T) {
		linked := run(t, app, "go", "version", "-m", "bin/coreonly")
		for name, want := range map[string]bool{"go-redis": true, "asynq": false, "riverqueue": false, "miniredis": false, "opentelemetry": false, "pgx": false, "mysql": false, "sqlite": false} {
			if regexp.MustCompile(`\sdep\s+\S*`+name).MatchString(linked) != want {
				t.Errorf("%s is linked: %v\n%s", name, !want, linked)
			}
		}
	})
	t.Run("the command installs and runs", func(t *testing.T) {
		run(t, repo, "go", "install", "./cmd/qlock")
		qlock := filepath.Join(os.Getenv("GOBIN"), "qlock")
		out := run(t, app, qlock, "--redis", redis.URL(), "run", "nightly", "--", qlock, "--redis", redis.URL(), "ls")
		if !strings.Contains(out, "nightly") {
			t.Error(out)
		}
	})
}
