package riverlock

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/riverqueue/river/riverdriver"
	"go.uber.org/zap"
)

const (
	probeTopic = "qlock_probe"
	// probeWait is how long a notification may take before it counts as lost.
	probeWait = 3 * time.Second

	pollAdvice = "River gets no notifications, so a lock idles until a poll finds the woken job: " +
		"set River's FetchPollInterval to 50 ms and pass the Config through Middleware.Configure, or "
)

// checkListener warns if River cannot hear the notification that ends a wake.
func checkListener[TTx any](ctx context.Context, driver riverdriver.Driver[TTx], t *table, log *zap.Logger) error {
	switch {
	case !driver.SupportsListener():
		log.Warn(pollAdvice + "use a driver with a listener, such as riverpgxv5, or riversqlite from 0.40")
		return nil
	case driver.DatabaseName() != postgres:
		return nil // SQLite has no connection that could lose them
	}
	heard, err := probe(ctx, driver.GetListener(&riverdriver.GetListenenerParams{Schema: t.schema}), t)
	if err == nil && !heard {
		log.Warn(pollAdvice + "connect past the pooler or set its pool_mode to session")
	}
	return err
}

// probe sends the listener a notification. Nothing less finds a pooler in
// transaction mode, which accepts LISTEN and then delivers nothing.
func probe(ctx context.Context, listener riverdriver.Listener, t *table) (heard bool, err error) {
	if err := listener.Connect(ctx); err != nil {
		return false, err
	}
	defer listener.Close(ctx)
	if err := listener.Listen(ctx, probeTopic); err != nil {
		return false, err
	}
	payload := rand.Text() // other processes probe too
	if err := t.notify(ctx, probeTopic, payload); err != nil {
		return false, err
	}
	wait, cancel := context.WithTimeout(ctx, probeWait)
	defer cancel()
	for {
		notification, err := listener.WaitForNotification(wait)
		switch {
		case err != nil && wait.Err() != nil && ctx.Err() == nil:
			// A pooler's connection outlives this one, and would go on listening.
			_ = listener.Unlisten(ctx, probeTopic)
			return false, nil
		case err != nil:
			return false, err
		case notification.Payload == payload:
			return true, nil
		}
	}
}
