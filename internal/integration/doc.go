// Package integration tests the library from outside, through its public API
// and on a real PostgreSQL. It holds only tests.
//
// A file covers one behaviour. The harness files hold what they share: a
// fixture with a schema of its own, ready-made flushers, and checks. The
// directory testdata has a dump of each released schema version.
package integration
