package testserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// StartPostgres runs a server until the test ends, and returns its URL.
func StartPostgres(tb testing.TB) string {
	tb.Helper()
	pg := startPostgres(tb)
	tb.Cleanup(pg.stop)
	return pg.url("postgres")
}

// StartPostgresTLS is [StartPostgres] for a server that also takes TLS, with a certificate
// that nobody trusts.
func StartPostgresTLS(tb testing.TB) string {
	tb.Helper()
	pg := startPostgres(tb)
	tb.Cleanup(pg.stop)
	key, cert := selfSigned(tb)
	file := filepath.Join(pg.dir, "server.pem")
	err := os.WriteFile(file, append(key, cert...), 0o600)
	if err == nil && pg.owner != nil {
		err = os.Chown(file, int(pg.owner.Uid), int(pg.owner.Gid))
	}
	pg.proc.stop(syscall.SIGINT)
	pg.settings = []string{"-c", "ssl=on", "-c", "ssl_cert_file=" + file, "-c", "ssl_key_file=" + file}
	if err := errors.Join(err, pg.launch()); err != nil {
		tb.Fatal(err)
	}
	return pg.url("postgres")
}

var sharedPostgres shared[*postgres]

// PostgresDatabase returns the URL of an empty database. Tests that overlap in
// time share one server, which is much cheaper than a [StartPostgres] each.
func PostgresDatabase(tb testing.TB) string {
	tb.Helper()
	server, name := sharedPostgres.use(tb, func() *postgres { return startPostgres(tb) })
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, server.url("postgres"))
	if err != nil {
		tb.Fatal(err)
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, "CREATE DATABASE "+name); err != nil {
		tb.Fatal(err)
	}
	return server.url(name)
}

// Postgres is a server of one test's own, with PostgreSQL's default durability.
type Postgres struct {
	Addr, URL string
	server    *postgres
}

// StartDurablePostgres runs a server until the test ends.
func StartDurablePostgres(tb testing.TB) *Postgres {
	tb.Helper()
	pg := startPostgres(tb, "-c", "fsync=on", "-c", "synchronous_commit=on", "-c", "full_page_writes=on", "-c", "shared_buffers=128MB")
	tb.Cleanup(pg.stop)
	return &Postgres{Addr: pg.addr, URL: pg.url("postgres"), server: pg}
}

// Crash stops the server without a checkpoint, and starts it again after downtime.
func (p *Postgres) Crash(tb testing.TB, downtime time.Duration) {
	tb.Helper()
	p.server.proc.stop(syscall.SIGQUIT)
	time.Sleep(downtime)
	if err := p.server.launch(); err != nil {
		tb.Fatal(err)
	}
}

type postgres struct {
	bin, dir, addr string
	settings       []string            // which win over the usual ones
	owner          *syscall.Credential // nil for the current user
	proc           *process
}

func startPostgres(tb testing.TB, settings ...string) *postgres {
	tb.Helper()
	pg := &postgres{settings: settings}
	err := pg.initialize()
	if err == nil {
		for range portAttempts {
			pg.addr = FreeAddr(tb)
			if err = pg.launch(); err == nil {
				return pg
			}
		}
	}
	tb.Fatal(errors.Join(err, os.RemoveAll(pg.dir)))
	return nil
}

func (pg *postgres) initialize() (err error) {
	if pg.bin, err = findPostgres(); err != nil {
		return err
	}
	// Not tb.TempDir: that belongs to one test, and only to its user.
	if pg.dir, err = os.MkdirTemp("", "qlock-postgres-"); err != nil {
		return err
	}
	if os.Geteuid() == 0 { // PostgreSQL refuses to run as root.
		if pg.owner, err = nobody(); err != nil {
			return err
		}
		if err := os.Chown(pg.dir, int(pg.owner.Uid), int(pg.owner.Gid)); err != nil {
			return err
		}
	}
	output, err := pg.command("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync").CombinedOutput()
	if err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, output)
	}
	return nil
}

func (pg *postgres) launch() (err error) {
	cmd := pg.command("postgres", "-h", "127.0.0.1", "-p", portOf(pg.addr), "-k", "",
		"-c", "fsync=off", "-c", "synchronous_commit=off", "-c", "full_page_writes=off",
		"-c", "max_connections=400", "-c", "shared_buffers=64MB")
	cmd.Args = append(cmd.Args, pg.settings...)
	logFile := filepath.Join(pg.dir, "postgres.log")
	pg.proc, err = serve(cmd, syscall.SIGQUIT, logFile, func() bool {
		log, _ := os.ReadFile(logFile)
		return strings.Contains(string(log), "ready to accept connections")
	})
	return err
}

func (pg *postgres) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(pg.bin, name), append([]string{"-D", filepath.Join(pg.dir, "data")}, args...)...)
	cmd.Dir = pg.dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: pg.owner}
	return cmd
}

// stop uses SIGQUIT, which unlike SIGKILL also ends the server's children.
func (pg *postgres) stop() {
	pg.proc.stop(syscall.SIGQUIT)
	_ = os.RemoveAll(pg.dir)
}

func (pg *postgres) url(database string) string {
	return "postgres://postgres@" + pg.addr + "/" + database + "?sslmode=disable"
}

// findPostgres returns the directory of the server's programs, which Debian
// keeps off the PATH.
func findPostgres() (string, error) {
	if path, err := exec.LookPath("initdb"); err == nil {
		return filepath.Dir(path), nil
	}
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1]), nil
	}
	return "", errors.New("initdb not found: install postgresql, or run make test")
}

func nobody() (*syscall.Credential, error) {
	u, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, uidErr := strconv.ParseUint(u.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(u.Gid, 10, 32)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}
