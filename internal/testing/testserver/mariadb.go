package testserver

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

var sharedMariaDB shared[*mariaDB]

// MariaDB returns the address of a server that lets root in without a password, and a name
// for a database of the test's own, which is yet to be created. Tests that overlap in time
// share the server.
func MariaDB(tb testing.TB) (addr, database string) {
	tb.Helper()
	server, database := sharedMariaDB.use(tb, func() *mariaDB {
		m := &mariaDB{}
		if err := m.start(tb); err != nil {
			tb.Fatal(errors.Join(err, os.RemoveAll(m.dir)))
		}
		return m
	})
	return server.addr, database
}

type mariaDB struct {
	dir, addr string
	proc      *process
}

// start gives the server no system tables, which take seconds to install, and so no accounts.
func (m *mariaDB) start(tb testing.TB) (err error) {
	onPath, _ := exec.LookPath("mariadbd")
	program, err := exec.LookPath(cmp.Or(onPath, "/usr/sbin/mariadbd"))
	if err != nil {
		return errors.New("mariadbd not found: install mariadb-server-core, or run make test")
	}
	self, err := user.Current()
	if err != nil {
		return err
	}
	if m.dir, err = os.MkdirTemp("", "qlock-mariadb-"); err != nil {
		return err
	}
	logFile := filepath.Join(m.dir, "mariadb.log")
	for range portAttempts {
		m.addr = FreeAddr(tb)
		cmd := exec.Command(program, "--no-defaults", "--datadir="+m.dir, "--socket="+filepath.Join(m.dir, "socket"), "--user="+self.Username,
			"--bind-address=127.0.0.1", "--port="+portOf(m.addr), "--skip-grant-tables", "--skip-name-resolve", "--max-connections=400", "--innodb-log-file-size=16M")
		m.proc, err = serve(cmd, syscall.SIGKILL, logFile, func() bool {
			log, _ := os.ReadFile(logFile)
			return strings.Contains(string(log), "ready for connections")
		})
		if err == nil {
			return nil
		}
	}
	return fmt.Errorf("start MariaDB: %w", err)
}

func (m *mariaDB) stop() {
	m.proc.stop(syscall.SIGKILL)
	_ = os.RemoveAll(m.dir)
}
