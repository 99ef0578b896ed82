// Package harness is what the benchmark packages share: rounds, statistics,
// reporting, lock clients and Redis's own counters.
package harness
