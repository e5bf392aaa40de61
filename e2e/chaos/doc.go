// Package chaos tests the outbox's guarantees under a seeded schedule of
// faults, and tests that its checker notices a sabotaged outbox.
// See docs/contributing/fault-tests.md.
package chaos
