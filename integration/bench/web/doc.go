// Package web measures httplock and dedupe against their peers, on a real Redis.
//
// Each benchmark runs its contenders in turn for several rounds and reports
// medians, so run it with -benchtime 1x.
package web
