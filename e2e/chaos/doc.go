// Package chaos tests the outbox's guarantees with real processes, under a seeded schedule
// of faults. It also tests that its checker notices an outbox with a bug put into it.
//
// docs/contributing/fault-tests.md explains the harness and the flags of a full run. The
// tables of results on that page are written from runs.jsonl, which -update adds to.
package chaos
