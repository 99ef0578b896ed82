package main

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// notify catches signals, except those that the parent had us ignore, as nohup does.
func notify(signals ...os.Signal) <-chan os.Signal {
	caught := make(chan os.Signal, len(signals))
	for _, sig := range signals {
		if !signal.Ignored(sig) {
			signal.Notify(caught, sig)
		}
	}
	return caught
}

// untilSignal returns a context that the first of signals cancels, with that
// signal's exit as the cause. Once stop has returned, no more are read.
func untilSignal(ctx context.Context, signals <-chan os.Signal) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stopped := make(chan struct{})
	var reader sync.WaitGroup
	reader.Go(func() {
		select {
		case sig := <-signals:
			number, _ := sig.(syscall.Signal)
			exit := &exitError{code: exitSignal + int(number)}
			if sig == os.Interrupt {
				exit.interruption = interruptSelf
			}
			cancel(exit)
		case <-stopped:
		}
	})
	return ctx, func() { close(stopped); reader.Wait() }
}
