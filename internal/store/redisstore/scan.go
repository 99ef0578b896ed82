package redisstore

import (
	"context"
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// scanBatch is how many keys one SCAN looks at.
const scanBatch = 500

// Names implements [store.Store].
func (s *Store) Names(ctx context.Context, prefix string) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		primaries, err := s.primaries(ctx)
		if err == nil {
			err = s.checkListable(ctx)
		}
		if err != nil {
			yield(nil, err)
			return
		}
		for _, primary := range primaries {
			for cursor, more := uint64(0), true; more; more = cursor != 0 {
				page, err := callRedis(ctx, func() (*redis.ScanCmd, error) {
					cmd := primary.rdb.Scan(ctx, cursor, s.keys.pattern(prefix), scanBatch)
					return cmd, cmd.Err()
				})
				if err != nil {
					yield(nil, err)
					return
				}
				var names []string
				names, cursor = page.Val()
				for i, key := range names {
					names[i] = strings.TrimPrefix(key, s.keys.lock(""))
				}
				if len(names) > 0 && !yield(names, nil) {
					return
				}
			}
		}
	}
}

// server is one primary, and a client that reaches it.
type server struct {
	addr string
	rdb  redis.UniversalClient
}

// primaries returns every primary, in order of address.
func (s *Store) primaries(ctx context.Context) ([]server, error) {
	if s.target.Cluster == nil {
		return []server{{s.address(), s.target.Client}}, nil
	}
	return callRedis(ctx, func() (primaries []server, _ error) {
		var mu sync.Mutex
		err := s.target.Cluster.ForEachMaster(ctx, func(_ context.Context, primary *redis.Client) error {
			if s.deposed(ctx, primary) {
				return nil
			}
			mu.Lock()
			defer mu.Unlock()
			primaries = append(primaries, server{primary.Options().Addr, primary})
			return nil
		})
		slices.SortFunc(primaries, func(a, b server) int { return strings.Compare(a.addr, b.addr) })
		return primaries, err
	})
}

// deposed reports whether primary failed and was replaced: the cluster goes on
// listing it, without slots. One that answers may be importing its first slot.
func (s *Store) deposed(ctx context.Context, primary *redis.Client) bool {
	if s.tagOf(primary) != "" {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, s.config.Dispatch.Timeout)
	defer cancel()
	_, err := callRedis(ctx, func() (string, error) { return primary.Ping(ctx).Result() })
	return err != nil
}

// address names what the store's client reaches, for people.
func (s *Store) address() string {
	switch {
	case s.target.Single != nil:
		return s.target.Single.Options().Addr
	case s.target.Cluster != nil:
		return "cluster"
	default:
		return "redis"
	}
}
