//go:build unix

package exit

import (
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"
)

// deliveryTimeout bounds the wait for a signal that another thread handles.
const deliveryTimeout = 5 * time.Second

// Raise ends this process by SIGINT, if i asks for that and SIGINT can end it.
func (i Interruption) Raise() {
	// The kernel does not let such a signal end process 1, as in a container.
	if i == notInterrupted || signal.Ignored(os.Interrupt) || os.Getpid() == 1 {
		return
	}
	target := os.Getpid()
	if i == InterruptGroup {
		target = 0
	}
	signal.Reset(os.Interrupt)
	if unix.Kill(target, unix.SIGINT) == nil {
		time.Sleep(deliveryTimeout)
	}
}
