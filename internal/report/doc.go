// Package report turns the state of locks into what an operator reads. The
// command and the dashboard share it, so they agree on words and on JSON.
//
// Fields hold users' text as it is. Methods that return text for people have
// passed it through [Text].
package report
