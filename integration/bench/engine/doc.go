// Package engine benchmarks qlock's locks beside other Redis locks for Go. Run
// it with "make bench"; docs/performance.md has the figures.
package engine
