package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/store/redisstore/wire"
)

// A primary may have qlock's module, which does the script's work more cheaply. The script says so
// whenever it has read INFO. A probe then tests the way to the module, and calls take it until it fails.
// The script still makes every check for a loss of data, and gets whatever the module does not apply.

const (
	// askGap is the time between two questions of a client that makes no checks.
	askGap = time.Minute
	// askPass is [wire.AnyPass] with that question.
	askPass = "ask"
	// moduleRest is the least time until a module that was in use is probed again.
	moduleRest = time.Second
)

var (
	errDeclined = errors.New("the module has left the operation to the script")
	errProxy    = errors.New("the address may be a proxy's, which would not know its command")
	errHooks    = errors.New("a hook of the Redis client changes the keys of scripts, and not those of its command")
)

// moduleState is what a client knows of the module on one primary.
type moduleState struct {
	inUse, mustResync  atomic.Bool
	nextAsk, nextProbe schedule
}

// noteModule takes the script's word on whether the module is loaded. key is one that the node serves.
func (n *node) noteModule(loaded bool, key string) {
	m := &n.module
	if !loaded {
		m.nextAsk.postpone(askGap)
		m.inUse.Store(false)
		return
	}
	m.nextAsk.postpone(moduleRest)
	// A node without a dispatcher only follows one redirect.
	if !m.inUse.Load() && n.dispatcher != nil && m.nextProbe.claim(probeGap) {
		go func() {
			if n.store.probeModule(n.store.life, key) == nil {
				m.nextProbe.postpone(moduleRest)
				m.inUse.Store(true)
			}
		}()
	}
}

// probeModule returns why the module must not be used for a key, if so.
func (s *Store) probeModule(ctx context.Context, key string) error {
	if s.target.Cluster == nil && s.endpoint.get() != oneServer {
		if found, err := s.probeLayout(ctx); found != oneServer {
			return cmp.Or(err, errProxy)
		}
	}
	// If the two ways led to different keys, each could grant the lock.
	byScript, err := s.target.Client.Eval(ctx, `return KEYS[1] .. '\0' .. KEYS[2] .. '\0'`, []string{key, key}).Text()
	if err != nil {
		return err
	}
	cmd := redis.NewStringCmd(ctx, wire.Command, wire.Version, 2, key, key, wire.KeyVerb, "", "", wire.KeyVerb, "", "", "", wire.AnyPass, "")
	cmd.SetFirstKeyPos(3)
	if err := s.target.Client.Process(ctx, cmd); err != nil {
		return err
	}
	if !strings.HasPrefix(cmd.Val(), byScript) {
		return errHooks
	}
	return nil
}

// noteFailure takes the error of a command. It reports whether that is the module's word that nothing ran.
func (n *node) noteFailure(cmd redis.Cmder, err error) (declined bool) {
	switch {
	case cmd.Name() != wire.Command:
		return false
	case !redisx.IsReply(err):
		// The lost reply may have had notifications, which a replay does not produce again.
		n.module.mustResync.Store(true)
		return false
	case redisx.IsDenied(err), strings.HasPrefix(err.Error(), "ERR "): // it is forbidden, or gone
		n.module.inUse.Store(false)
	}
	return true
}

// takeNotifications passes on those at the end of a reply, and returns the rest.
func (n *node) takeNotifications(replies string) string {
	// After a loss it waits for this sign that the server answers again.
	if n.module.mustResync.Load() && n.module.mustResync.Swap(false) {
		n.store.listener.Resync()
	}
	trailer := strings.LastIndex(replies, wire.Separator) + 1
	rest, notifications, found := strings.Cut(replies[trailer:], wire.NotificationMark)
	if found {
		for message := range strings.SplitSeq(notifications, wire.NotificationMark) {
			n.notify(message)
		}
	}
	return replies[:trailer+len(rest)]
}

// examineModule reports whether calls to a primary go through the module.
func (s *Store) examineModule(ctx context.Context, r *report, primary server) {
	loaded, err := primary.rdb.Info(ctx, "modules").Result()
	switch {
	case err != nil:
		err = fmt.Errorf("INFO would tell whether it is loaded, but fails: %w", err)
	case !strings.Contains(loaded, "module:name=qlock,"):
		err = errors.New("it is not loaded")
	default:
		key := s.keys.scratch("check-" + s.config.Client)
		if client, ok := primary.rdb.(*redis.Client); ok && s.target.Cluster != nil {
			key += s.tagOf(client)
		}
		err = s.probeModule(ctx, key)
	}
	if err != nil {
		r.add("module", false, "not in use, so the script does its work: %v", err)
	} else {
		r.add("module", false, "in use")
	}
}
