// Package options tests every lock option at every entry point, and under every job policy.
//
// Each pair works, or is refused with a message that names the cause.
package options
