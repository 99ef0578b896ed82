//go:build !linux

package testserver

import "syscall"

// Only Linux has a parent-death signal: elsewhere a test's cleanup must do.
func signalOnParentDeath(*syscall.SysProcAttr, syscall.Signal) {}
