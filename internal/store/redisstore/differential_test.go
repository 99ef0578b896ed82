package redisstore

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"
	"pgregory.net/rapid"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/storetest"
	"github.com/queuedlock/qlock/internal/store/storetest/differential"
)

var mixes = map[string]differential.Mix{"any request": differential.Any, "plain mutexes": differential.Plain, "flow control": differential.Flow}

// The script has short paths for plain mutexes, some of which a quarantine turns off, so
// that mix has none.
func TestScriptsAgreeWithMemstore(t *testing.T) {
	for name, mix := range mixes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, quarantines := byScript.start(t), mix != differential.Plain
			user := server.ClientAs(t, "~* &* +@all")
			s := scripts{storetest.NewRig(t, opener(user)), server.Client(t), user.Options().Username}
			hooks := differential.Hooks{Quarantines: quarantines, Try: s.tryWithout}
			if mix != differential.Flow {
				hooks.After = s.expectFormat1
			}
			differential.Run(t, s.rig, mix, hooks)
		})
	}
}

// Each write of the module must leave what the script can go on from, and the reverse.
func TestTheModuleAgreesWithMemstore(t *testing.T) {
	for name, mix := range mixes {
		for _, e := range []engine{byModule, byEither} {
			t.Run(name+"/"+string(e), func(t *testing.T) {
				t.Parallel()
				rig := storetest.NewRig(t, e.opener(t, e.start(t).Client(t)))
				differential.Run(t, rig, mix, differential.Hooks{Quarantines: mix != differential.Plain})
			})
		}
	}
}

type scripts struct {
	rig   *storetest.Rig
	admin *redis.Client
	user  string
}

// commands are those that the script may use, among blanks for none.
var commands = append(make([]string, 12), "zadd", "zrem", "pexpire", "set", "del", "zlexcount", "zrange", "zrangebylex", "zscore", "mget")

// tryWithout tries some operations while a command is denied. They must then either work
// or leave no trace.
func (s scripts) tryWithout(t *rapid.T, op store.LockOp) (store.Result, bool) {
	denied := rapid.SampledFrom(commands).Draw(t, "denied")
	if denied == "" {
		return store.Result{}, false
	}
	ctx, key := context.Background(), "p1:l:"+store.LockName(op)
	content := func() []string { return append(s.admin.ZRange(ctx, key, 0, -1).Val(), s.admin.Get(ctx, key).Val()) }
	before := content()
	s.admin.Do(ctx, "acl", "setuser", s.user, "-"+denied)
	got, err := s.rig.Try(op)
	s.admin.Do(ctx, "acl", "setuser", s.user, "+"+denied)
	if err == nil {
		return got, true
	}
	if diff := cmp.Diff(before, content()); diff != "" {
		t.Fatalf("%#v failed without %s, and changed the key:\n%s", op, denied, diff)
	}
	if s.admin.PTTL(ctx, key).Val() == -1 {
		t.Fatalf("%#v failed without %s, and left the key with no expiry", op, denied)
	}
	if !errors.Is(err, store.ErrRefused) || !strings.Contains(err.Error(), strings.ToUpper(denied)) {
		t.Fatalf("%#v without %s: %v", op, denied, err)
	}
	return store.Result{}, false
}

func (s scripts) expectFormat1(t *rapid.T, lock string) {
	if top := s.admin.ZRange(context.Background(), "p1:l:"+lock, 0, 0).Val(); len(top) > 0 && !strings.HasPrefix(top[0], "#1 ") {
		t.Fatalf("the lock is not in format 1: %s", top[0])
	}
}
