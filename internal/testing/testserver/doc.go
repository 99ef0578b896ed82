// Package testserver gives tests real servers, and ways to break them.
//
// [StartRedis] and [StartPostgres] run a server on a free loopback port until
// the test ends, and [StartSentinel] and [StartCluster] run several.
//
// A server that is not installed fails the test. [NewProxy]
// puts a faulty network in front of one, and [StartChild] runs part of a test
// in a process that can be killed. [Eventually] and [Receive] wait for the
// outcome.
package testserver
