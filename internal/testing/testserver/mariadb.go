package testserver

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

var sharedMariaDB shared[*mariaDB]

// MariaDB returns the address of a server that lets root in without a password, and a name
// for a database of the test's own, which is yet to be created. Tests that overlap in time
// share the server. If $QLOCK_MYSQL_SERVER names Oracle's mysqld, that runs instead.
func MariaDB(tb testing.TB) (addr, database string) {
	tb.Helper()
	server, database := sharedMariaDB.use(tb, func() *mariaDB { return startMariaDB(tb) })
	return server.addr, database
}

// StartMariaDB is [MariaDB] for a server of the test's own, with args on its command line.
func StartMariaDB(tb testing.TB, args ...string) (addr string) {
	tb.Helper()
	server := startMariaDB(tb, args...)
	tb.Cleanup(server.stop)
	return server.addr
}

type mariaDB struct {
	dir, addr string
	proc      *process
}

func startMariaDB(tb testing.TB, args ...string) *mariaDB {
	tb.Helper()
	m := &mariaDB{}
	if err := m.start(tb, args); err != nil {
		tb.Fatal(errors.Join(err, os.RemoveAll(m.dir)))
	}
	return m
}

func (m *mariaDB) start(tb testing.TB, args []string) (err error) {
	if m.dir, err = os.MkdirTemp("", "qlock-mariadb-"); err != nil {
		return err
	}
	program, settings, err := m.initialize()
	if err != nil {
		return err
	}
	logFile := filepath.Join(m.dir, "mariadb.log")
	for range portAttempts {
		m.addr = FreeAddr(tb)
		network := []string{
			"--socket=" + filepath.Join(m.dir, "socket"), "--bind-address=127.0.0.1", "--port=" + portOf(m.addr),
			"--max-connections=400",
		}
		cmd := exec.Command(program, slices.Concat(settings, network, args)...)
		m.proc, err = serve(cmd, syscall.SIGKILL, logFile, func() bool {
			log, _ := os.ReadFile(logFile)
			return strings.Contains(string(log), "ready for connections")
		})
		if err == nil {
			return nil
		}
	}
	return fmt.Errorf("start %s: %w", program, err)
}

// initialize makes the data directory, and returns the server and its settings.
func (m *mariaDB) initialize() (program string, settings []string, _ error) {
	self, err := user.Current()
	if err != nil {
		return "", nil, err
	}
	data := filepath.Join(m.dir, "data")
	settings = []string{"--no-defaults", "--datadir=" + data, "--user=" + self.Username}
	if program = os.Getenv("QLOCK_MYSQL_SERVER"); program != "" {
		settings = append(settings, "--mysqlx=OFF", "--performance-schema=OFF", "--innodb-redo-log-capacity=16M")
		output, err := exec.Command(program, append(settings, "--initialize-insecure")...).CombinedOutput()
		if err != nil {
			return "", nil, fmt.Errorf("initialize %s: %w\n%s", program, err, output)
		}
		return program, settings, nil
	}
	onPath, _ := exec.LookPath("mariadbd")
	if program, err = exec.LookPath(cmp.Or(onPath, "/usr/sbin/mariadbd")); err != nil {
		return "", nil, errors.New("mariadbd not found: install mariadb-server-core, or run make test")
	}
	// MariaDB can do without system tables, which take seconds to install, and so without accounts.
	settings = append(settings, "--skip-grant-tables", "--skip-name-resolve", "--innodb-log-file-size=16M")
	return program, settings, os.Mkdir(data, 0o700)
}

func (m *mariaDB) stop() {
	m.proc.stop(syscall.SIGKILL)
	_ = os.RemoveAll(m.dir)
}
