package redisstore

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/slicex"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/redisstore/wire"
	"github.com/queuedlock/qlock/internal/store/storetest"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// someOps returns operations that meet on a few requests.
func someOps(random *rand.Rand) []store.Op {
	id, job := fmt.Sprint("r", random.IntN(6)), fmt.Sprint("j", random.IntN(4))
	terms := store.Terms{Client: "c", Job: job, About: store.WithGroup("a", id), Liveness: time.Minute, Weight: 1, Limit: 1 + random.IntN(2)}
	rated := terms
	rated.Rate, rated.Shuffle = store.Rate{Interval: time.Millisecond, Burst: 2}, random.Uint32N(3)
	return []store.Op{
		store.Acquire{ID: id, Terms: terms}, store.Acquire{ID: id, Terms: rated}, store.Release{ID: id, WakeAhead: 2}, store.Renew{ID: id},
		store.RenewWaiters{IDs: []string{id, "r1"}}, store.Park{ID: id, Job: job, Keep: time.Minute, Grace: time.Millisecond},
		store.StandBy{ID: id, Terms: terms, Place: "100000000000001", Marker: id, Keep: time.Minute}, store.Amend{ID: id, TTL: time.Second, Client: "c"},
		store.Enroll{Jobs: []store.Enrollment{{Terms: terms, Marker: id, Keep: time.Minute}}}, store.Pause{For: time.Millisecond},
		store.Drop{Job: job}, store.Yield{ID: id, To: "r1"}, store.Check{WakeAhead: 2}, store.Evict{ID: "e" + id}, store.Inspect{Line: true, Count: 9},
	}
}

// mutate replaces, drops or adds one item of a text.
func mutate(random *rand.Rand, text string) string {
	odd := []string{"", "0", "1", "-1", "2", "x", "999", "9007199254740992", "99999999999999999999", "\x00", "\n", " ", "\xff", "!rate", "@j1"}
	items := strings.Split(text, " ")
	i, item := random.IntN(len(items)), odd[random.IntN(len(odd))]
	return strings.Join([][]string{
		slices.Replace(slices.Clone(items), i, i+1, item), slices.Delete(slices.Clone(items), i, i+1), slices.Insert(items, i, item),
	}[random.IntN(3)], " ")
}

func moduleCall(key string, op store.Op) []string {
	verb, id, params := wire.EncodeOp(op)
	return []string{wire.Command, wire.Version, "1", key, verb, id, params, "c:", wire.AnyPass, "caller"}
}

// answers sends a command, and fails unless the server answers it with a text or an error.
func answers(t *testing.T, rdb *redis.Client, words []string) (reply string, err error) {
	t.Helper()
	cmd := redis.NewStringCmd(t.Context(), slicex.Map(words, func(word string) any { return word })...)
	if err = rdb.Process(t.Context(), cmd); err != nil && !redisx.IsReply(err) || err == nil && cmd.Val() == "" {
		t.Fatalf("%q got %q, %v", words, cmd.Val(), err)
	}
	return cmd.Val(), err
}

func TestNoArgumentBringsTheServerDown(t *testing.T) {
	t.Parallel()
	rdb, random := byModule.start(t).Client(t), rand.New(rand.NewPCG(1, 2))
	refused := 0
	for i := range 6000 {
		ops := someOps(random)
		words := moduleCall(fmt.Sprint("k", i/100), ops[random.IntN(len(ops))])
		switch at := 1 + random.IntN(len(words)-1); random.IntN(4) {
		case 0:
			words = words[:at]
		case 1:
			words[at] = mutate(random, words[at])
		case 2:
			words[6] = mutate(random, words[6])
		}
		before := rdb.Dump(t.Context(), fmt.Sprint("k", i/100)).Val()
		if _, err := answers(t, rdb, words); err != nil {
			refused++
			expect.Equal(t, "the key after an error", rdb.Dump(t.Context(), fmt.Sprint("k", i/100)).Val(), before)
		}
	}
	if refused < 1000 || refused > 5000 {
		t.Errorf("%d calls were refused, which leaves one kind untested", refused)
	}
}

func TestNoDamageToAKeyBringsTheServerDown(t *testing.T) {
	t.Parallel()
	rdb, random, ctx := byModule.start(t).Client(t), rand.New(rand.NewPCG(3, 4)), t.Context()
	declined := 0
	for i := range 6000 {
		key, ops := fmt.Sprint("k", i/40), someOps(random)
		if members := rdb.ZRange(ctx, key, 0, -1).Val(); len(members) > 0 && i%40 > 20 && random.IntN(4) == 0 {
			member := members[random.IntN(len(members))]
			rdb.ZRem(ctx, key, member)
			rdb.ZAdd(ctx, key, redis.Z{Member: mutate(random, member), Score: float64(random.IntN(8) / 7)})
		}
		before := rdb.Dump(ctx, key).Val()
		if reply, _ := answers(t, rdb, moduleCall(key, ops[random.IntN(len(ops))])); strings.HasPrefix(reply, wire.Declined) {
			declined++
			expect.Equal(t, "the key after it was declined", rdb.Dump(ctx, key).Val(), before)
		}
	}
	if declined < 100 {
		t.Errorf("only %d operations met the damage", declined)
	}
}

func TestAfterAPanicInTheModuleTheScriptDoesTheWork(t *testing.T) {
	t.Parallel()
	source, err := filepath.Abs("../../../module/internal/zset/commit.go")
	expect.OK(t, err)
	text, err := os.ReadFile(source)
	expect.OK(t, err)
	const start = "	h := wire.Header{Header: l.header}\n"
	expect.Equal(t, "places for the bug", strings.Count(string(text), start), 1)
	dir := t.TempDir()
	planted, overlay, module := filepath.Join(dir, "commit.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "qlock.so")
	expect.OK(t, os.WriteFile(planted, []byte(strings.Replace(string(text), start, start+"l.byID[\"nil\"].changed = true\n", 1)), 0o600))
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {source: planted}})
	expect.OK(t, err)
	expect.OK(t, os.WriteFile(overlay, replacements, 0o600))
	expect.OK(t, testserver.BuildModule(module, "-overlay", overlay))

	server := testserver.StartRedis(t, "--loadmodule", module)
	rdb := server.Client(t)
	rig := storetest.NewRig(t, opener(rdb))
	testserver.Eventually(t, "the store finds the module", func() bool {
		rig.Do(store.Inspect{Lock: "k"})
		return rig.Store.(*Store).nodes.First.module.inUse.Load()
	})
	for _, crashLog := range []string{"", "no", "yes"} { // either setting replaces the handlers of signals
		if crashLog != "" {
			server.Do(t, "config", "set", "crash-log-enabled", crashLog)
		}
		reply, _ := answers(t, rdb, moduleCall("k", mutex("", "a")))
		expect.Equal(t, "the reply", reply[:1], wire.Declined)
		expect.Equal(t, "the state", rig.Do(mutex("k"+crashLog, "a")).State, store.Held)
	}
}

func TestTheModuleRefusesACountOfKeysThatTheServerCannotRead(t *testing.T) {
	t.Parallel()
	rdb := byModule.start(t).Client(t)
	for _, count := range []string{"01", "+1", "0", "-1", ""} {
		words := moduleCall("k", mutex("", "a"))
		words[2] = count
		if reply, err := answers(t, rdb, words); err == nil {
			t.Errorf("a count of %q got %q", count, reply)
		}
	}
}

func TestTheModuleDeclinesAMemberThatLacksItsLastItem(t *testing.T) {
	t.Parallel()
	rdb, ctx := byModule.start(t).Client(t), t.Context()
	for _, start := range []string{"#", "r"} {
		for _, id := range []string{"a", "b"} {
			_, _ = answers(t, rdb, moduleCall(start, mutex("", id)))
		}
		members := rdb.ZRange(ctx, start, 0, -1).Val()
		member := members[slices.IndexFunc(members, func(m string) bool { return strings.HasPrefix(m, start) })]
		rdb.ZRem(ctx, start, member)
		rdb.ZAdd(ctx, start, redis.Z{Member: member[:strings.LastIndex(member, " ")]})
		reply, _ := answers(t, rdb, moduleCall(start, store.Release{ID: "a"}))
		expect.Equal(t, "the reply", reply[:1], wire.Declined)
	}
}

func TestTheModuleLeavesTheServerItsFeatures(t *testing.T) {
	t.Parallel()
	server := byModule.start(t)
	modules, options := server.Do(t, "info", "modules"), []string{"handle-repl-async-load"}
	if strings.Contains(server.Do(t, "info", "server"), "valkey_version:9") {
		options = append(options, "handle-atomic-slot-migration")
	}
	for _, option := range options {
		expect.Equal(t, option+" in "+modules, strings.Contains(modules, option), true)
	}
	memcheck := server.Client(t).ConfigGet(t.Context(), "crash-memcheck-enabled").Val()
	expect.Equal(t, "the memory test after a crash", memcheck["crash-memcheck-enabled"], "no")
}

func TestTheServersWatchdogCanInterruptTheModule(t *testing.T) {
	t.Parallel()
	server := byModule.start(t)
	server.Do(t, "config", "set", "hz", "500")
	server.Do(t, "config", "set", "watchdog-period", "4")
	const ops = 2000 // which take several periods
	var keys, params []string
	for i := range ops {
		call := moduleCall("k", mutex("", fmt.Sprint(i)))
		keys, params = append(keys, fmt.Sprint("k", i%50)), append(params, call[4:7]...)
	}
	words, rdb := slices.Concat([]string{wire.Command, wire.Version, fmt.Sprint(ops)}, keys, params, []string{"c:", wire.AnyPass, "caller"}), server.Client(t)
	for range 100 {
		_, err := answers(t, rdb, words)
		expect.OK(t, err)
		server.Do(t, "flushall")
	}
}
