// Package options tests every lock option at every entry point, and under every job policy.
//
// Each pair works, is refused with a message that names the cause, or is marked in the table as
// ignored. A mark is checked too, so it has to go when the pair is fixed.
package options
