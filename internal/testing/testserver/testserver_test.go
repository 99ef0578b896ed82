package testserver_test

import (
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) {
	testserver.RunRole(testserver.Roles{"echo": func(args []string) error {
		_, err := fmt.Println(args[0])
		return err
	}})
	goleak.VerifyTestMain(m)
}

func TestRedisComesBackEmptyOnItsPort(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	rdb := server.Client(t)
	if err := rdb.Set(t.Context(), "k", 1, 0).Err(); err != nil {
		t.Fatal(err)
	}
	server.Kill()
	server.Start(t)
	if n, err := rdb.DBSize(t.Context()).Result(); n != 0 || err != nil {
		t.Fatalf("DBSIZE = %d, %v", n, err)
	}
}

func TestCutAfterMakesTheDriverReplay(t *testing.T) {
	t.Parallel()
	proxy := testserver.NewProxy(t, testserver.StartRedis(t).Addr)
	proxy.CutAfter("counter")
	if n, err := proxy.Client(t).Incr(t.Context(), "counter").Result(); n != 2 || err != nil || proxy.CutPending() {
		t.Fatalf("INCR = %d, %v; want it applied twice", n, err)
	}
}

func TestHeldRequestArrivesAfterItsSenderHungUp(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	rdb := server.Client(t)
	proxy := testserver.NewProxy(t, server.Addr)
	proxy.HoldRequests()
	conn, err := net.Dial("tcp", proxy.Addr)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := conn.Write([]byte("SET late 1\r\n")); err != nil {
		t.Fatal(err)
	}
	_ = conn.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
	if _, err := conn.Read(make([]byte, 1)); err == nil {
		t.Fatal("a held request was answered")
	}
	_ = conn.Close()
	proxy.Resume()
	testserver.Eventually(t, "the write", func() bool { return rdb.Exists(t.Context(), "late").Val() == 1 })
}

func TestPostgresDatabasesAreSeparate(t *testing.T) {
	t.Parallel()
	for range 2 {
		conn, err := pgx.Connect(t.Context(), testserver.PostgresDatabase(t))
		if err != nil {
			t.Fatal(err)
		}
		_, err = conn.Exec(t.Context(), "CREATE TABLE once ()")
		_ = conn.Close(t.Context())
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestChildRunsItsRole(t *testing.T) {
	t.Parallel()
	child := testserver.StartChild(t, "echo", "hello")
	if line := child.Line(t); line != "hello" {
		t.Errorf("line = %q", line)
	}
	if err := child.Wait(t); err != nil {
		t.Error(err)
	}
}
