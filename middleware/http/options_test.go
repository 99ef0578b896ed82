package httplock_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	httplock "github.com/queuedlock/qlock/middleware/http"
)

func TestTheClientsDefaultsComeBetweenTheBuiltInOptionsAndTheGuardsOwn(t *testing.T) {
	minute := core.WithWait(time.Minute)
	for name, tc := range map[string]struct {
		defaults, own []core.Option
		wantWait      time.Duration
	}{
		"built in":         {nil, nil, 10 * time.Second},
		"a default wait":   {[]core.Option{minute}, nil, time.Minute},
		"a default line":   {[]core.Option{core.WithMaxWaiters(0)}, nil, 0},
		"its own":          {[]core.Option{minute}, []core.Option{core.WithWait(time.Second)}, time.Second},
		"without defaults": {[]core.Option{minute}, []core.Option{core.WithoutDefaults()}, 10 * time.Second},
		"valid together":   {[]core.Option{core.WithLimit(10)}, []core.Option{core.WithWeight(3)}, 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				locks, start := inMemory(t, core.WithDefaults(tc.defaults...)), time.Now()
				hold(t, locks, "account:7", core.WithLimit(1))
				h := httplock.New(locks, account, httplock.WithLock(tc.own...))(unreached(t))
				wantStatus(t, h, withID(t, "7"), http.StatusTooManyRequests)
				if waited := time.Since(start); waited != tc.wantWait {
					t.Errorf("waited %v, want %v", waited, tc.wantWait)
				}
			})
		})
	}
}

func TestWithoutALoggerWhatOnlyTheHTTPClientSeesIsLogged(t *testing.T) {
	log := locktest.CaptureLog(t)
	synctest.Test(t, func(t *testing.T) {
		locks := inMemory(t)
		wantStatus(t, httplock.New(locks, httplock.Route())(unreached(t)), withID(t, "7"), http.StatusInternalServerError)
		slow := during(func(*http.Request) { time.Sleep(time.Minute) })
		h := httplock.New(locks, account, httplock.WithLock(core.WithTTL(time.Second)))(slow)
		wantStatus(t, h, withID(t, "7"), http.StatusNoContent)
	})
	log.Want(t, "wrap the handler, not the router")
	log.Want(t, `lock expired" lock=account:7`)
}
