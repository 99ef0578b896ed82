package dedupe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/dedupe/internal/entry"
	"github.com/queuedlock/qlock/internal/slicex"
)

// loader returns the values of those of names that have one.
type loader[T any] func(ctx context.Context, names []string) (map[string]T, error)

// load runs the loader, and returns by the load timeout even if that does not.
func (c *Cache[T]) load(ctx context.Context, items []item, load loader[T]) []outcome[T] {
	if c.closed() {
		return forAll(items, failure[T](errClosed))
	}
	ctx = context.WithoutCancel(ctx)
	this := &loading{ids: slices.Sorted(slices.Values(idsOf(items))), outer: loadOf(ctx), ttls: map[string]time.Duration{}}
	loadCtx, cancel := context.WithTimeout(context.WithValue(ctx, loadingKey{}, this), c.config.loadTimeout)
	defer cancel()

	began := time.Now()
	returned := make(chan []outcome[T], 1)
	go c.runLoader(loadCtx, items, load, returned)
	var outcomes []outcome[T]
	select {
	case outcomes = <-returned:
	case <-loadCtx.Done():
		outcomes = forAll(items, loadFailure[T](fmt.Errorf("no result in %v: %w", c.config.loadTimeout, loadCtx.Err())))
	case <-c.locks.Done():
		outcomes = forAll(items, failure[T](errClosed))
	}
	took := time.Since(began)

	var err error // a load fails as a whole
	if outcomes[0].entry.Kind != entry.NotFound {
		err = outcomes[0].err
	}
	if errors.Is(err, ErrLoadFailed) {
		c.log.failed(items[0].key, err) // a background refresh has no caller to tell
	}
	c.config.observer.ObserveLoad(ctx, c.name, took, err)
	for i, it := range items {
		e := &outcomes[i].entry
		if ttl := this.ttl(it.name, c.config.ttlOf(e.Kind)); ttl > 0 {
			e.LoadTime, e.FreshUntil = took, c.config.freshFor(ttl)
		}
	}
	return outcomes
}

func forAll[T any](items []item, out outcome[T]) []outcome[T] {
	return slices.Repeat([]outcome[T]{out}, len(items))
}

// runLoader sends the outcomes once, however the user's loader and codec end.
func (c *Cache[T]) runLoader(ctx context.Context, items []item, load loader[T], returned chan<- []outcome[T]) {
	var outcomes []outcome[T]
	err := errors.New("the loader called runtime.Goexit")
	defer func() {
		if p := recover(); p != nil {
			c.log.Error("a loader panicked", zap.String("key", items[0].key), zap.Any("panic", p), zap.Stack("stack"))
			err = fmt.Errorf("panic: %v", p)
		}
		if err != nil {
			outcomes = forAll(items, loadFailure[T](err))
		}
		returned <- outcomes
	}()
	outcomes, err = c.callLoader(ctx, items, load)
}

func (c *Cache[T]) callLoader(ctx context.Context, items []item, load loader[T]) ([]outcome[T], error) {
	names := slicex.Map(items, func(it item) string { return it.name })
	values, err := load(ctx, names)
	if err != nil {
		return nil, err
	}
	outcomes := forAll(items, outcome[T]{settled: true, answer: answer[T]{err: ErrNotFound}, entry: entry.Entry{Kind: entry.NotFound}})
	for i, it := range items {
		if value, found := values[it.name]; found {
			outcomes[i] = outcome[T]{settled: true, answer: answer[T]{value: value}, entry: c.encode(it.key, value)}
		}
	}
	return outcomes, nil
}

// encode returns an entry with no answer if the codec refuses value.
func (c *Cache[T]) encode(key string, value T) entry.Entry {
	body, err := c.codec.Encode(value)
	if err != nil {
		c.log.unstored(key, err)
		return entry.Entry{}
	}
	return entry.Entry{Kind: entry.Value, Body: body}
}

func loadFailure[T any](err error) outcome[T] {
	return failure[T](fmt.Errorf("%w: %w", ErrLoadFailed, err))
}
