//go:build unix

package main

import (
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestLsPutsTheLongestLineFirst(t *testing.T) {
	s := newShell(t)
	s.run(0, "ls", "--json").says(`"locks":[]`)
	for _, name := range []string{"account:1", "account:2", "deploy"} {
		s.hold(name)
	}
	s.wait("deploy")
	locktest.Park(t, s.locks, "account:2", "a", "b")

	s.run(0, "ls").says("LOCK", "account:2", "billing at", "deploy", "account:1")
	s.run(0, "ls", "account:").says("account:2", "account:1").omits("deploy")
	s.run(0, "ls", "--max", "1").says("account:2", "and 2 more")
	if list := decode[report.List](s.run(0, "ls", "--json")); len(list.Locks) != 3 || list.Locks[0].Parked != 2 || list.Waiting != 1 {
		t.Fatalf("%+v", list)
	}
}

func TestAnUnreadableLockHidesNoOthers(t *testing.T) {
	s := newShell(t)
	s.hold("good")
	expect.OK(t, s.server.Client(t).Set(t.Context(), "qlock:l:bad", "from a later release", 0).Err())
	s.run(0, "ls").says("bad", "unreadable", "good")
}

func TestShowFindsAJobWithoutTheLocksName(t *testing.T) {
	s := newShell(t)
	for _, name := range []string{"account:7", "account:8", "vendor"} {
		s.hold(name)
	}
	locktest.Park(t, s.locks, "account:7", "41", "42")
	locktest.Park(t, s.locks, "account:8", "421")
	locktest.Park(t, s.locks, "vendor", "42")
	s.run(0, "show", "--job", "42").says("account:7", "job default/42 is number 2 in line", "vendor", "is number 1 in line").omits("account:8")
	s.run(0, "show", "--job", "9").says("Job 9 neither holds")
	if got := decode[report.List](s.run(0, "show", "--job", "default/421", "--json")); got.Total != 1 || got.Locks[0].Jobs[0].Request.Position != 1 {
		t.Errorf("%+v", got)
	}
	s.run(exit.Usage, "show")
}

func TestShowSaysWhyAJobIsNotRunning(t *testing.T) {
	s := newShell(t)
	s.run(0, "show", "account:7").says("account:7 is free", "has not reached it")
	lease := s.hold("account:7", core.WithTTL(time.Hour), core.WithMetadata(map[string]string{"invoice": "19"}))
	locktest.Park(t, s.locks, "account:7", "41", "42", "43")

	s.run(0, "show", "account:7", "--job", "43", "--max", "2").says(
		"account:7 is held", "by billing at", "must let go within", "3 in line. First is job default/41",
		"Job 43 is number 3 in line (parked)", strconv.FormatInt(lease.Token(), 10), "invoice=19", "default/42", "and 1 more")
	s.run(0, "show", "account:7", "--job", "9").says("Job 9 neither holds")
	got := decode[shown](s.run(0, "show", "account:7", "--job", "42", "--json"))
	if got.Holders[0].Token != lease.Token() || len(got.Line) != 3 || got.Request.Position != 2 {
		t.Fatalf("%+v", got)
	}
	expect.OK(t, lease.Release(t.Context()))
	s.run(0, "show", "account:7").says("Nobody holds it")
	testserver.Eventually(t, "the first job is passed over", func() bool {
		return strings.Contains(s.run(0, "show", "account:7").output(), "did not come back")
	})
	s.run(0, "show", "account:7").says("queue is not paused", "workers run", "could not wake")
}

func TestControlCharactersNeverReachTheTerminal(t *testing.T) {
	s := newShell(t)
	const odd = "x\x1b[2J\u009b\u202e\x7f\r\t\xffy"
	locks := locktest.Client(t, s.server.Client(t), core.WithLabel(odd))
	locktest.Hold(t, locks, odd, core.WithMetadata(map[string]string{odd: odd}))
	locktest.Park(t, locks, odd, odd)
	for _, c := range []struct {
		code int
		args []string
	}{
		{0, []string{"ls"}}, {0, []string{"show", odd, "--job", odd}}, {0, []string{"clients"}},
		{exit.Failure, []string{"clear", odd}}, {exit.Busy, []string{"run", "--wait=0", odd, "--", "true"}},
		{exit.Usage, []string{"ls", "--" + odd}},
	} {
		for _, format := range []string{"--json=false", "--json"} {
			s.run(c.code, append([]string{format}, c.args...)...).says("[2J").omits("\x1b", "\u009b", "\u202e", "\x7f", "\r", "\t", "\xff")
		}
	}
	if got := decode[report.List](s.run(0, "ls", "--json")).Locks[0].RawName; string(got) != odd {
		t.Fatalf("JSON gives the name as %q", got)
	}
}

func TestClientsCountsWhatEachProcessHolds(t *testing.T) {
	s := newShell(t)
	s.hold("a")
	s.hold("b")
	s.wait("a")
	s.run(0, "clients").says("billing at", "alive", s.locks.Identity().ID)
	if got := decode[[]client](s.run(0, "clients", "--json")); len(got) != 1 || got[0].Holding != 2 || got[0].Waiting != 1 {
		t.Fatalf("%+v", got)
	}
}

func TestWatchReportsChangesAndOutlastsAnOutage(t *testing.T) {
	s := newShell(t)
	one := s.start("watch", "deploy", "--interval", "10ms").await("deploy is free")
	all := s.start("watch", "--json", "--interval", "10ms").await(`"total":0`)
	s.hold("deploy")
	one.await("deploy is held")
	all.await(`"name":"deploy"`)
	if n := strings.Count(one.output(), "deploy is free"); n != 1 {
		t.Fatalf("an unchanged lock was printed %d times", n)
	}
	s.server.Kill()
	one.await("unavailable")
	all.await(`"error"`).signal(syscall.SIGTERM).exits(0)
	s.server.Start(t)
	testserver.Eventually(t, "the watch recovers", func() bool { return strings.Count(one.output(), "deploy is free") == 2 })
	one.signal(syscall.SIGTERM).exits(0).omits("\x1b")
}

func TestDoctorFailsOnAnEvictionPolicyThatDropsLocks(t *testing.T) {
	s := newShell(t)
	s.run(0, "doctor").says("connection", "version", "eviction", "acl", "pubsub").omits("DANGER")
	expect.OK(t, s.server.Client(t).ConfigSet(t.Context(), "maxmemory-policy", "allkeys-lru").Err())
	s.run(exit.Failure, "doctor").says("DANGER", "allkeys-lru")
	s.run(exit.Failure, "doctor", "--json").says(`"danger":true`)
}

func TestCompletionOffersTheNamesThatAreSafeInAShell(t *testing.T) {
	s := newShell(t)
	for _, name := range []string{"account:1", "account:2", "account:\x1b", "account:$HOME", "deploy"} {
		s.hold(name)
	}
	for _, verb := range []string{"show", "unlock", "run"} {
		s.run(0, "__complete", verb, "acc").says("account:1\naccount:2\n:4").omits("deploy", "\x1b", "$")
	}
	s.run(0, "completion", "bash").says("__start_qlock")
}

func TestDashboardAnswersOnlyToLoopbackNames(t *testing.T) {
	s := newShell(t)
	s.run(exit.Usage, "dashboard", "--listen", ":0").says("loopback")
	p := s.start("dashboard", "--listen", "127.0.0.1:0", "--json").await("}")
	status := func(method, host string) int {
		request, err := http.NewRequest(method, decode[serving](p).URL, nil)
		expect.OK(t, err)
		request.Host, request.Close = host, true
		reply, err := http.DefaultClient.Do(request)
		expect.OK(t, err)
		defer reply.Body.Close()
		return reply.StatusCode
	}
	for host, want := range map[string]int{"": 200, "localhost:8000": 200, "[::1]": 200, "other.example": 403, "localhost.example:80": 403} {
		if got := status(http.MethodGet, host); got != want {
			t.Errorf("Host %q: status %d, want %d", host, got, want)
		}
	}
	if got := status(http.MethodPost, ""); got != http.StatusMethodNotAllowed {
		t.Errorf("a POST without --allow-unlock got %d", got)
	}
	p.signal(syscall.SIGTERM).exits(0)
}
