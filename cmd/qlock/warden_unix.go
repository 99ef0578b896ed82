//go:build unix

package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"
)

const wardenCommand = "__warden"

// warden is a second qlock process, which kills the command's group if the first
// dies without stopping it, as after SIGKILL. It learns of that death when its
// standard input closes.
type warden struct {
	process  *exec.Cmd
	lifeline io.Writer
}

func startWarden() (*warden, error) {
	self := "/proc/self/exe" // still there if a deploy replaced the file during the wait
	if _, err := os.Stat(self); err != nil {
		if self, err = os.Executable(); err != nil {
			return nil, fmt.Errorf("find qlock's own program: %w", err)
		}
	}
	process := exec.Command(self, wardenCommand)
	process.Args[0] = os.Args[0]
	process.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of signals to qlock's group
	lifeline, err := process.StdinPipe()
	if err == nil {
		err = process.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start the process that watches over the command: %w", err)
	}
	return &warden{process, lifeline}, nil
}

func (w *warden) guard(group int) { fmt.Fprint(w.lifeline, group) }

func (w *warden) dismiss() {
	_ = w.process.Process.Kill()
	_ = w.process.Wait()
}

func addWarden(root *cobra.Command) {
	root.AddCommand(&cobra.Command{
		Use: wardenCommand, Hidden: true, Args: cobra.NoArgs,
		Run: func(*cobra.Command, []string) {
			told, _ := io.ReadAll(os.Stdin)
			if group, _ := strconv.Atoi(string(told)); group > 1 { // 0 and 1 would mean other processes
				_ = syscall.Kill(-group, syscall.SIGKILL)
			}
		},
	})
}
