// Package compat checks that the public packages still offer the API of the last
// release, and open what it stored. It has only tests.
package compat
