// Package census finds out what topics have, without claiming any of it. Statistics, expiry
// and polls all ask that again and again, and while an old snapshot is open each answer would
// pass every delivered row. So a [Census] learns floors from one reading, and starts the next
// at them. It needs no help from claims, so this works in a client that consumes nothing.
//
// There may be very many topics, so little is kept. A listing of all of them leaves one floor for
// every topic that had nothing, and an entry for each that had something.
//
//   - census.go begins a reading and checks its floors, reading.go has its statements, and heads.go its result.
//   - memory.go keeps what is learned, ready.go for ready messages and waiting.go for the others.
//   - sample.go reads the horizon, for claims too, and prefix.go narrows a census to some names.
//
// # Invariants
//
//   - A reading sees every row that was added in this database and had committed when it began.
//   - Rows that came by another road, such as logical replication, can lie below a floor.
//     So everything is forgotten now and then.
//   - A reading writes nothing, and works without floors where the horizon cannot be read.
//
// # Lock order
//
// A [Census], a topic's floors, and then the horizon. No lock is held during a round trip.
package census
