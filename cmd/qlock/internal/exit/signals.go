package exit

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// Notify catches signals, except those that the parent had us ignore, as nohup does.
func Notify(signals ...os.Signal) <-chan os.Signal {
	caught := make(chan os.Signal, len(signals))
	for _, sig := range signals {
		if !signal.Ignored(sig) {
			signal.Notify(caught, sig)
		}
	}
	return caught
}

// UntilSignal returns a context that the first of signals cancels, with that
// signal's exit as the cause. Once stop has returned, no more are read.
func UntilSignal(ctx context.Context, signals <-chan os.Signal) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stopped := make(chan struct{})
	var reader sync.WaitGroup
	reader.Go(func() {
		select {
		case sig := <-signals:
			number, _ := sig.(syscall.Signal)
			ended := &Error{Code: Signal + int(number)}
			if sig == os.Interrupt {
				ended.Interruption = InterruptSelf
			}
			cancel(ended)
		case <-stopped:
		}
	})
	return ctx, func() { close(stopped); reader.Wait() }
}
