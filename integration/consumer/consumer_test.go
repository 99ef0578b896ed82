// Package consumer uses qlock as a stranger would: from a git repository, in a
// module outside the checkout.
package consumer

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/queuedlock/qlock/internal/testing/testserver"
)

const module = "github.com/queuedlock/qlock"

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

// publish commits the work tree to a new repository, and has git and go find
// the module there, as the README describes.
func publish(t *testing.T) {
	t.Helper()
	repo := t.TempDir()
	run(t, repo, "git", "init", "-q", "-b", "main")
	run(t, "../..", "git", "--git-dir", filepath.Join(repo, ".git"), "--work-tree", ".", "add", ".")
	run(t, repo, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false", "commit", "-qm", "test")

	for name, value := range map[string]string{
		"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "url.file://" + repo + ".insteadOf", "GIT_CONFIG_VALUE_0": "https://" + module,
		"GIT_ALLOW_PROTOCOL": "file", "GOPRIVATE": module, "GOSUMDB": "off",
		"GOBIN": t.TempDir(), "GOFLAGS": run(t, ".", "go", "env", "GOFLAGS") + " -buildvcs=false",
	} {
		t.Setenv(name, value)
	}
}

// fetch adds the module to app, and returns its directory. A module cache of its own keeps
// this version out of the developer's. Only the module is built from there, since a
// dependency in another directory would be compiled again.
func fetch(t *testing.T, app string) string {
	t.Helper()
	downloads := filepath.Join(run(t, ".", "go", "env", "GOMODCACHE"), "cache", "download")
	env := []string{
		"env", "GOMODCACHE=" + t.TempDir(), "GOFLAGS=-modcacherw",
		"GOPROXY=file://" + downloads + "," + run(t, ".", "go", "env", "GOPROXY"), "go",
	}
	run(t, app, append(env, "get", module+"@main")...)
	return run(t, app, append(env, "list", "-m", "-f", "{{.Dir}}", module)...)
}

func TestOutsideTheCheckout(t *testing.T) {
	redis, app := testserver.StartRedis(t), t.TempDir()
	publish(t)
	if err := os.CopyFS(app, os.DirFS("testdata")); err != nil {
		t.Fatal(err)
	}
	run(t, app, "go", "mod", "init", "example.com/app")
	fetched := fetch(t, app)
	run(t, app, "go", "mod", "edit", "-replace", module+"="+fetched)
	run(t, app, "go", "build", "-mod=mod", "-o", "bin/", "./...")

	t.Run("a program runs a locked asynq job", func(t *testing.T) {
		if out := run(t, app, "bin/job", redis.Addr); !strings.Contains(out, "locked: true") {
			t.Error(out)
		}
	})
	t.Run("core links no job queue, embedded server or telemetry", func(t *testing.T) {
		linked := run(t, app, "go", "version", "-m", "bin/coreonly")
		for name, want := range map[string]bool{"go-redis": true, "asynq": false, "riverqueue": false, "miniredis": false, "opentelemetry": false} {
			if strings.Contains(linked, name) != want {
				t.Errorf("%s is linked: %v\n%s", name, !want, linked)
			}
		}
	})
	t.Run("the command installs and runs", func(t *testing.T) {
		if mod := run(t, fetched, "go", "mod", "edit", "-print"); regexp.MustCompile(`(?m)^(replace|exclude) `).MatchString(mod) {
			t.Errorf("go install refuses a version whose go.mod replaces or excludes:\n%s", mod)
		}
		run(t, fetched, "go", "install", "./cmd/qlock")
		qlock := filepath.Join(os.Getenv("GOBIN"), "qlock")
		out := run(t, app, qlock, "--redis", redis.URL(), "run", "nightly", "--", qlock, "--redis", redis.URL(), "ls")
		if !strings.Contains(out, "nightly") {
			t.Error(out)
		}
	})
}
