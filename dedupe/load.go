package dedupe

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"
)

// loadingKey marks the context of the loader of one Redis key.
type loadingKey string

// load runs the loader, and returns by the load timeout even if that does not.
func (c *Cache[T]) load(ctx context.Context, req request[T]) outcome[T] {
	if c.closed() {
		return failure[T](errClosed)
	}
	ctx = context.WithoutCancel(ctx)
	loadCtx, cancel := context.WithTimeout(context.WithValue(ctx, loadingKey(req.key), true), c.config.loadTimeout)
	defer cancel()

	began := time.Now()
	returned := make(chan outcome[T], 1)
	go c.runLoader(loadCtx, req, returned)
	var out outcome[T]
	select {
	case out = <-returned:
	case <-loadCtx.Done():
		out = loadFailure[T](fmt.Errorf("no result in %v: %w", c.config.loadTimeout, loadCtx.Err()))
	case <-c.locks.Done():
		out = failure[T](errClosed)
	}
	took := time.Since(began)

	var err error
	if out.entry.kind != kindNotFound {
		err = out.err
	}
	if errors.Is(err, ErrLoadFailed) {
		c.log.failed.warn(req.key, err) // a background refresh has no caller to tell
	}
	c.config.observer.ObserveLoad(ctx, c.name, took, err)
	out.entry.loadTime, out.entry.freshUntil = took, c.config.freshUntil(out.entry.kind)
	return out
}

// runLoader sends one outcome, however the user's loader and codec end.
func (c *Cache[T]) runLoader(ctx context.Context, req request[T], returned chan<- outcome[T]) {
	out := loadFailure[T](errors.New("the loader called runtime.Goexit"))
	defer func() {
		if p := recover(); p != nil {
			c.log.Error("a loader panicked", zap.String("key", req.key), zap.Any("panic", p), zap.Stack("stack"))
			out = loadFailure[T](fmt.Errorf("panic: %v", p))
		}
		returned <- out
	}()

	value, err := req.load(ctx)
	switch {
	case errors.Is(err, ErrNotFound):
		out = failure[T](ErrNotFound)
		out.entry.kind = kindNotFound
	case err != nil:
		out = loadFailure[T](err)
	default:
		out = outcome[T]{settled: true, answer: answer[T]{value: value}, entry: c.encode(req.key, value)}
	}
}

// encode returns an entry with no answer if the codec refuses value.
func (c *Cache[T]) encode(key string, value T) entry {
	body, err := c.codec.Encode(value)
	if err != nil {
		c.log.unstored.warn(key, err)
		return entry{}
	}
	return entry{kind: kindValue, body: body}
}

func loadFailure[T any](err error) outcome[T] {
	return failure[T](fmt.Errorf("%w: %w", ErrLoadFailed, err))
}
