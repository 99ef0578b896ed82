package recipes

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/queuedlock/qlock/core"
)

// lockPer runs each call whose request is a T under the lock that name gives.
func lockPer[T any](locks *core.Client, name func(T) string) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		typed, locked := req.(T)
		if !locked {
			return handler(ctx, req)
		}
		var reply any
		started := false
		err := locks.Do(ctx, name(typed), func(ctx context.Context) (err error) {
			started = true
			reply, err = handler(ctx, req)
			return err
		}, core.WithWait(5*time.Second))
		busy, isBusy := errors.AsType[*core.BusyError](err)
		// qlock's own errors can name the holder, so the caller gets none of their text.
		switch {
		case errors.Is(err, core.ErrLost), errors.Is(err, core.ErrClosed):
			return nil, status.Error(codes.Aborted, "the call was interrupted")
		case started:
			return reply, err
		case errors.Is(err, core.ErrInvalid):
			return nil, status.Error(codes.InvalidArgument, "the request names no resource")
		case isBusy && !busy.Quarantined:
			return nil, status.Error(codes.ResourceExhausted, "the resource is busy")
		default:
			return nil, status.Error(codes.Unavailable, "the resource could not be reserved")
		}
	}
}
