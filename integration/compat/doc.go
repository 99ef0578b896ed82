// Package compat checks that the public packages still offer what the docs of the last
// release show, and open what any release has stored. It has only tests.
package compat
