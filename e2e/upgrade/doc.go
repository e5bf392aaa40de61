// Package upgrade tests an upgrade from the last release, with that release's own
// code: it is built from the git history, and keeps running while the code of this
// checkout migrates its schema and then works beside it. docs/upgrading.md says what
// an operator can rely on.
//
// With -short the tables are small, and the tests take seconds once the release is built.
package upgrade
