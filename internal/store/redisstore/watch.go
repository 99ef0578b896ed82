package redisstore

import (
	"context"
	"time"

	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/store"
)

// A client that holds locks must notice a loss of data before the quarantine that another
// client starts is over. As a rule the end of its subscription shows a restart, and its
// renewals show the rest. Where those are not enough, it looks at the server in between.
const (
	// deafGap is the time between looks without a working subscription. It leaves room for a
	// few round trips within the 0.7 s that a server waits if it looks new.
	deafGap = 200 * time.Millisecond
	// usualLiveness is the default timeout, and so how long others' quarantines usually last.
	usualLiveness = 10 * time.Second
	// patientGap is the time between looks of a client whose own timeout is longer than that,
	// and whose renewals may therefore come too late.
	patientGap = usualLiveness / 4
)

// watch looks at the server as often as the client's holders need, until ctx ends.
func (n *node) watch(ctx context.Context) {
	config, listener := &n.store.config, n.store.listener
	if config.Quarantine == store.NoQuarantine {
		return
	}
	var known store.Time // the end of the last quarantine that the holders were told of
	for looked := time.Now(); background.Sleep(ctx, deafGap); {
		due := !n.subscriber.Hearing() || config.Dispatch.Liveness > usualLiveness && time.Since(looked) >= patientGap
		if !due || !listener.HasHolders() {
			continue
		}
		looked = time.Now()
		// A look that cannot reach the server starts reconnect, as any call does.
		if status, err := n.look(ctx); err == nil && status.QuarantineEnd != 0 && status.QuarantineEnd != known {
			known = status.QuarantineEnd
			listener.Resync() // a holder that was forgotten learns that from its renewal
		}
	}
}
