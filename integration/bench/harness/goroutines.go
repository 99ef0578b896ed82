package harness

import (
	"sync"
	"time"
)

// Spawn starts n calls, each as soon as it can, and returns a wait for them all.
func Spawn(n int, call func(i int)) (wait func()) {
	var done sync.WaitGroup
	for i := range n {
		done.Go(func() { call(i) })
	}
	return done.Wait
}

// Together starts n calls at once, and returns how long it was until the last
// ended. The time to create their goroutines does not count.
func Together(n int, call func(i int)) time.Duration {
	var ready sync.WaitGroup
	ready.Add(n)
	start := make(chan struct{})
	wait := Spawn(n, func(i int) {
		ready.Done()
		<-start
		call(i)
	})
	ready.Wait()
	began := time.Now()
	close(start)
	wait()
	return time.Since(began)
}
