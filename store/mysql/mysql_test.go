package mysql_test

import (
	"context"
	"database/sql"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	"github.com/queuedlock/qlock/store/mysql"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connect(t *testing.T, db *sql.DB) *sql.Conn {
	conn, err := db.Conn(t.Context())
	expect.Is(t, err, nil)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestNamesMapAsInDotNet(t *testing.T) {
	for name, want := range map[string]string{"ABC": "abczj4qr6tvn4a3kmgq4bukhowqyfrlxsb3", "Account:7": "account:7tbxrissculkty7cu5gkshe73of2pjnwx", "plain": "plain"} {
		if got := mysql.NameKey(name).String(); got != want {
			t.Errorf("%q has the key %q, want %q", name, got, want)
		}
	}
	if empty, long := mysql.NameKey("").String(), mysql.NameKey(strings.Repeat("x", 65)).String(); !strings.HasPrefix(empty, "__empty__") || len(long) != 64 {
		t.Errorf("the keys are %q and %q", empty, long)
	}
}

func TestANativeLockExcludesAndACancelledWaitKeepsItsConnection(t *testing.T) {
	t.Parallel()
	db, key := sqltest.MariaDB.StartEmpty(t).DB(t), mysql.NameKey("Account:7")
	a, b := connect(t, db), connect(t, db)
	expect.Is(t, mysql.LockConn(t.Context(), a, key), nil)
	expect.Is(t, mysql.TryLockConn(t.Context(), b, mysql.ExactKey(key.String())), core.ErrBusy)
	expect.Is(t, mysql.TryLockConn(t.Context(), b, mysql.NameKey("account:7")), nil)
	expect.Is(t, mysql.TryLockConn(t.Context(), b, mysql.ExactKey("")), core.ErrInvalid)
	expect.Is(t, mysql.UnlockConn(t.Context(), b, key), core.ErrLost)

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	expect.Is(t, mysql.LockConn(ctx, b, key), context.DeadlineExceeded)
	done := make(chan error)
	go func() { done <- mysql.LockConn(t.Context(), b, key) }()
	expect.Is(t, mysql.UnlockConn(ctx, a, key), nil)
	expect.Is(t, testserver.Receive(t, done), nil)
}

func TestAConnectionGoesBackWithItsOwnSettings(t *testing.T) {
	t.Parallel()
	db := sqltest.MariaDB.Start(t).DB(t)
	db.SetMaxOpenConns(1)
	locks, err := core.Open(mysql.New(db))
	expect.Is(t, err, nil)
	defer locks.Close()
	locktest.Hold(t, locks, "k")
	var restored bool
	expect.Is(t, db.QueryRowContext(t.Context(), "SELECT @@SESSION.wait_timeout = @@GLOBAL.wait_timeout AND @@SESSION.innodb_lock_wait_timeout = @@GLOBAL.innodb_lock_wait_timeout").Scan(&restored), nil)
	if !restored {
		t.Error("the connection has kept qlock's time-outs")
	}
}

func TestEveryNameHasAKeyOfItsOwnThatTheServerTakes(t *testing.T) {
	t.Parallel()
	db := sqltest.MariaDB.StartEmpty(t).DB(t)
	a, b := connect(t, db), connect(t, db)
	long := strings.Repeat("x", 31)
	for i, name := range []string{
		"room:🎉", "room:🎈", "Room:🎉", "room:?", "room:\ufffd", "room:\xff", "room:",
		long + "🎉🎉", long + "X🎉", strings.Repeat("🎉", 32), strings.Repeat("🎉", 33), strings.Repeat("漢", 64),
	} {
		holder, other := a, b
		if i%2 == 1 {
			holder, other = b, a
		}
		key := mysql.NameKey(name)
		expect.Is(t, mysql.TryLockConn(t.Context(), holder, key), nil)
		expect.Is(t, mysql.TryLockConn(t.Context(), other, key), core.ErrBusy)
		expect.Is(t, mysql.LockConn(t.Context(), holder, key), nil)
		expect.Is(t, mysql.UnlockConn(t.Context(), holder, key), nil)
	}
	// Where the server takes .NET's key, that is the one.
	if err := mysql.TryLockConn(t.Context(), b, mysql.ExactKey("room:🎉")); err == nil {
		t.Error("the key has changed")
	}
}

func TestLocksWorkWhateverTheSessionsSettings(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{
		"sql_safe_updates=1", "completion_type=1", "completion_type=2", "sql_select_limit=1", "max_join_size=1",
		"sql_mode='ANSI,TRADITIONAL,NO_BACKSLASH_ESCAPES'",
	} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			plain := sqltest.MariaDB.StartEmpty(t)
			db, admin := plain.With(setting), plain.DB(t)
			expect.Is(t, plain.With("sql_safe_updates=1&completion_type=1").Migrate(t.Context()), nil)
			plain.Exec(t, "INSERT INTO qlock_items VALUES ('a', 'a', 0, 1, ''), ('b', 'b', 0, 1, '')") // which have expired
			holder, waiter := db.Client(t), db.Client(t, locktest.ReportQueued)
			lease := locktest.Hold(t, holder, "k")
			granted := locktest.Wait(t, waiter, "k")
			expect.Is(t, lease.Release(t.Context()), nil)
			expect.Is(t, testserver.Receive(t, granted), nil)
			_, err := holder.Clear(t.Context(), "k")
			expect.Is(t, err, nil)
			testserver.Eventually(t, "messages and expired rows to be removed", func() bool {
				var rows int
				expect.Is(t, admin.QueryRowContext(t.Context(), "SELECT count(*) FROM qlock_items").Scan(&rows), nil)
				return rows == 0
			})
		})
	}
}

func TestCheckFindsAServerThatRefusesEveryLock(t *testing.T) {
	t.Parallel()
	db := sqltest.MariaDB.StartAlone(t, "--log-bin=binlog", "--server-id=1", "--sync-binlog=1", "--binlog-format=STATEMENT")
	findings, err := db.Client(t, core.WithLogger(zap.NewNop())).Check(t.Context())
	expect.Is(t, err, nil)
	namesIt := func(f core.Finding) bool { return f.Danger && strings.Contains(f.Detail, "BINLOG_FORMAT") }
	if !slices.ContainsFunc(findings, namesIt) {
		t.Errorf("the findings are %+v", findings)
	}
}
