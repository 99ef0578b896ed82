package proc

import (
	"bytes"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// adoptOrphans makes this process the parent of every descendant whose own
// parent ends. So it has descendants exactly as long as it has children.
func adoptOrphans() {
	// A sandbox may refuse this. The process group is then still stopped.
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
}

// descendantsOutside returns this process's descendants that are not in group.
func descendantsOutside(group int) (found []int) {
	type child struct{ pid, group int }
	children := map[int][]child{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat") // empty if the process has ended
		// The fields follow the program's name, which is in parentheses and can hold anything.
		var state string
		var parent, pgrp int
		if _, err := fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent, &pgrp); err == nil {
			children[parent] = append(children[parent], child{pid, pgrp})
		}
	}
	for parents := []int{os.Getpid()}; len(parents) > 0; parents = parents[1:] {
		for _, c := range children[parents[0]] {
			parents = append(parents, c.pid)
			if c.group != group {
				found = append(found, c.pid)
			}
		}
		delete(children, parents[0]) // the scan is not atomic, so a reused id could form a cycle
	}
	return found
}
