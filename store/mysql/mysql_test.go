package mysql_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	"github.com/queuedlock/qlock/store/mysql"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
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
	a, err := db.Conn(t.Context())
	is(t, err, nil)
	defer a.Close()
	b, err := db.Conn(t.Context())
	is(t, err, nil)
	defer b.Close()
	is(t, mysql.LockConn(t.Context(), a, key), nil)
	is(t, mysql.TryLockConn(t.Context(), b, mysql.ExactKey(key.String())), core.ErrBusy)
	is(t, mysql.TryLockConn(t.Context(), b, mysql.NameKey("account:7")), nil)
	is(t, mysql.TryLockConn(t.Context(), b, mysql.ExactKey("")), core.ErrInvalid)
	is(t, mysql.UnlockConn(t.Context(), b, key), core.ErrLost)

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	is(t, mysql.LockConn(ctx, b, key), context.DeadlineExceeded)
	done := make(chan error)
	go func() { done <- mysql.LockConn(t.Context(), b, key) }()
	is(t, mysql.UnlockConn(ctx, a, key), nil)
	is(t, testserver.Receive(t, done), nil)
}

func TestAConnectionGoesBackWithItsOwnSettings(t *testing.T) {
	t.Parallel()
	db := sqltest.MariaDB.Start(t).DB(t)
	db.SetMaxOpenConns(1)
	locks, err := core.Open(mysql.New(db))
	is(t, err, nil)
	defer locks.Close()
	locktest.Hold(t, locks, "k")
	var restored bool
	is(t, db.QueryRowContext(t.Context(), "SELECT @@SESSION.wait_timeout = @@GLOBAL.wait_timeout AND @@SESSION.innodb_lock_wait_timeout = @@GLOBAL.innodb_lock_wait_timeout").Scan(&restored), nil)
	if !restored {
		t.Error("the connection has kept qlock's time-outs")
	}
}
