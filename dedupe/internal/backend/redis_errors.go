package backend

import (
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/bounded"
	"github.com/queuedlock/qlock/internal/redisx"
)

var errUnpublished = errors.New("the change is made, but caches with WithLocal were not told, since Redis refuses to publish it: check the ACL")

// isOutage reports whether err shows that a server has stopped answering. A reply
// such as OOM or NOPERM does not: those come at once, and some leave reads working.
func isOutage(err error) bool {
	return err != nil && !redisx.IsReply(err) && !errors.Is(err, redis.ErrClosed) && !errors.Is(err, ErrUnsure) && !errors.Is(err, bounded.ErrIsolated)
}

// isRefusal reports whether err will recur until the credentials, an ACL or a
// certificate are fixed.
func isRefusal(err error) bool {
	return err != nil && !errors.Is(err, redis.Nil) && !isWrongType(err) && redisx.Classify(err) == redisx.Refusal
}

func isWrongType(err error) bool { return redis.HasErrorPrefix(err, "WRONGTYPE") }

// marked returns an error of the driver's as a [Backend] does.
func marked(err error) error {
	if isRefusal(err) {
		return fmt.Errorf("%w: %w", core.ErrRefused, err)
	}
	return err
}

func (s *onRedis) noteRefusal(err error) {
	if isRefusal(err) {
		s.logRefusal("the credentials and the ACL", err)
	}
}
