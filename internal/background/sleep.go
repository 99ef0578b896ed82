package background

import (
	"context"
	"sync"
	"time"
)

// Sleep waits for d, and reports false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Until returns a context that ends when done is closed.
func Until(done <-chan struct{}) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		select {
		case <-done:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// Signal wakes the reader of c, which has room for one signal. It does not block, since a signal
// that is already there will do.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// IsClosed reports whether done, on which nothing is ever sent, is closed.
func IsClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// Gates lets one goroutine at a time in for each key. The zero value is ready.
type Gates struct{ byKey sync.Map }

// Enter returns leave if the caller is in. Otherwise it returns a channel that is closed when the one
// who is in has left.
func (g *Gates) Enter(key string) (leave func(), left <-chan struct{}) {
	own := make(chan struct{})
	if other, taken := g.byKey.LoadOrStore(key, own); taken {
		return nil, other.(chan struct{}) //nolint:forcetypeassert // it has nothing else
	}
	return func() {
		g.byKey.Delete(key)
		close(own)
	}, nil
}
