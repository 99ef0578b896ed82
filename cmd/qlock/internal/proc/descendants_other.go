//go:build unix && !linux

package proc

// Only on Linux are the descendants that left the process group followed.

func adoptOrphans() {}

func descendantsOutside(int) []int { return nil }
