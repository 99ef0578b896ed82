//go:build unix

package main

import (
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestThePasswordIsNeverPrinted(t *testing.T) {
	s := newShell(t, "--requirepass", "sesame/1")
	addr := s.server.Addr
	s.url = "redis://:sesame%2F1@" + addr
	for _, args := range [][]string{{"ls"}, {"doctor"}, {"--help"}, {"run", "--help"}} {
		s.run(0, args...).omits("sesame")
	}
	s.run(exit.Unavailable, "ls", "--redis", "redis://:sesame2@"+addr).says("WRONGPASS").omits("sesame")
	for _, url := range []string{
		"redis://:sesame/1@" + addr, "redis://" + addr + "/sesame@" + addr, "redis://" + addr + "#sesame@" + addr,
		"redis://" + addr + "?sesame@" + addr, "redis://:sesame%zz@" + addr, "redis://:sesame 1@" + addr,
		":sesame@" + addr, "sesame:1@" + addr, "http://:sesame@" + addr, "redis://:sesame@" + addr + "/db",
		"redis://:sesame@" + addr + "?nonsense=1", "redis://" + addr + "?master_name=m&password=open&sesame",
	} {
		s.run(exit.Usage, "ls", "--redis", url).says("Redis URL").omits("sesame")
	}
	for _, args := range [][]string{{s.url, "ls"}, {"ls", "-redis=" + s.url}, {"ls", "--timeout", s.url}, {"doctor", s.url}} {
		s.run(exit.Usage, args...).omits("sesame")
	}
}

func TestAPasswordThatTheServerEchoesIsHidden(t *testing.T) {
	s := newShell(t, "--rename-command", "AUTH", "", "--rename-command", "HELLO", "")
	s.run(exit.Unavailable, "ls", "--redis", "redis://:sesame@"+s.server.Addr).says("***").omits("sesame")
}

func TestARefusalIsExplainedOnce(t *testing.T) {
	s := newShell(t, "--user", "app", "on", ">sesame", "~*", "&*", "+@all", "-@scripting")
	s.hold("job")
	s.url = "redis://app:sesame@" + s.server.Addr
	for _, args := range [][]string{{"run", "job", "--", "true"}, {"ls"}, {"show", "job"}, {"clients"}, {"clear", "job", "--yes"}} {
		if p := s.run(exit.Unavailable, args...).says("store refused", "NOPERM"); strings.Count(p.output(), "\n") != 1 {
			t.Errorf("%q printed %q", args, p.output())
		}
	}
	s.run(exit.Unavailable, "ls", "--redis", "redis://app:wrong@"+s.server.Addr).says("store refused", "WRONGPASS")
}

func TestTheRedisMustBeNamed(t *testing.T) {
	t.Parallel()
	(&shell{T: t}).run(exit.Usage, "ls").says("--redis or QLOCK_REDIS")
}

func TestAHungOrDeadRedisIsUnavailable(t *testing.T) {
	s := newShell(t)
	s.server.Freeze()
	s.run(exit.Unavailable, "ls", "--timeout", "200ms").says(s.server.Addr)
	s.server.Kill()
	s.run(exit.Unavailable, "run", "a", "--timeout", "1s", "--", "echo", "ran").omits("ran\n")
}

func TestThePrefixSelectsTheLocks(t *testing.T) {
	s := newShell(t)
	locktest.Hold(t, locktest.Client(t, s.server.Client(t), core.WithPrefix("shop")), "cart")
	s.run(0, "ls").omits("cart")
	s.run(0, "ls", "--prefix", "shop").says("cart")
	p := s.command("ls")
	p.Env = append(p.Env, "QLOCK_PREFIX=shop")
	p.start().exits(0).says("cart")
}

func TestAUserWithoutInfoCanWork(t *testing.T) {
	s := newShell(t, "--user", "app", "on", ">sesame", "~*", "&*", "+@all", "-info")
	s.run(0, "run", "--redis", "redis://app:sesame@"+s.server.Addr, "a", "--", "true")
}

func TestAServerThatRenamedInfoCanWork(t *testing.T) {
	s := newShell(t, "--rename-command", "INFO", "")
	s.run(0, "run", "a", "--", "true")
}

func TestValkeyURLsWork(t *testing.T) {
	t.Parallel()
	server, addr, _ := testserver.StartRedisTLS(t)
	s, rdb := &shell{T: t, url: "valkey://" + server.Addr}, server.Client(t)
	locktest.Hold(t, locktest.Client(t, rdb), "deploy")
	s.run(0, "ls").says("deploy")
	pem := rdb.ConfigGet(t.Context(), "tls-cert-file").Val()["tls-cert-file"]
	s.run(0, "ls", "--redis", "valkeys://"+addr, "--cacert", pem).says("deploy")
}

func TestTLSNeedsATrustedCertificate(t *testing.T) {
	t.Parallel()
	server, addr, _ := testserver.StartRedisTLS(t)
	s, rdb := &shell{T: t, url: "rediss://" + addr}, server.Client(t)
	pem := rdb.ConfigGet(t.Context(), "tls-cert-file").Val()["tls-cert-file"]
	s.run(exit.Unavailable, "ls").says("certificate")
	s.run(0, "ls", "--cacert", pem)
	s.run(exit.Usage, "ls", "--cacert", pem, "--redis", server.URL()).says("rediss://")

	expect.OK(t, rdb.Do(t.Context(), "config", "set", "tls-ca-cert-file", pem, "tls-auth-clients", "yes").Err())
	s.run(exit.Unavailable, "ls", "--cacert", pem)
	s.run(0, "ls", "--cacert", pem, "--cert", pem, "--key", pem)
}

func TestASentinelURLReachesThePrimary(t *testing.T) {
	t.Parallel()
	group := testserver.StartSentinel(t)
	locktest.Hold(t, locktest.Client(t, group.Primary.Client(t)), "deploy")
	s := &shell{T: t, url: "redis://" + group.Addr + "?master_name=" + testserver.SentinelGroup}
	s.run(0, "show", "deploy").says("deploy is held")
}

func TestOneNodeOfAClusterShowsTheLocksOfAll(t *testing.T) {
	t.Parallel()
	cluster := testserver.StartCluster(t, 3, false)
	for _, node := range cluster.Nodes() {
		node.Do(t, "acl", "setuser", "noinfo", "on", ">sesame", "~*", "&*", "+@all", "-info")
	}
	addrs := cluster.Addrs()
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs})
	t.Cleanup(func() { _ = rdb.Close() })
	locks := locktest.Client(t, rdb)
	for i := range 20 {
		locktest.Hold(t, locks, strconv.Itoa(i))
	}
	s := &shell{T: t, url: "redis://" + addrs[0]}
	for _, flag := range []string{
		"--cluster=false", "--cluster", "--redis=" + s.url + "?addr=" + addrs[1],
		"--redis=" + s.url + "?db=0", "--redis=" + s.url + "/0", "--redis=redis://noinfo:sesame@" + addrs[0],
	} {
		if got := decode[report.List](s.run(0, "ls", "--json", flag)).Total; got != 20 {
			t.Errorf("%s: %d locks, want 20", flag, got)
		}
	}
	s.run(exit.Usage, "ls", "--cluster", "--redis", s.url+"?db=1").says("db")
}
