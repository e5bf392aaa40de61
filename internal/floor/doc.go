// Package floor keeps the cost of a claim apart from the dead rows that vacuum
// cannot clear. A floor is a point in a lane below which no row is left and
// none can appear, so a claim starts there.
//
// Ids commit out of order, so the last id seen is no floor. But a transaction
// that has drawn an id holds a lock on the sequence until it ends. Read the
// sequence, then that lock's holders: once they are gone, every id up to the
// value read is visible or never will be. That value is the horizon. Due times
// have one too, from the clock and the writers of the tables that hold them.
//
// One producer that stays open would hold the horizon back for every topic. So
// after a while it is set aside: the horizon moves on without it, and the floors
// are provisional. Whoever reads from such floors must ask the database afterwards
// whether that producer has ended. If it has, the reading may have missed its rows,
// and is made again. By then the floors have been rewound to where the producer began.
//
// After a crash or a failover, ids can be issued a second time. The database
// therefore has an epoch, a number that such an event changes, and everything
// learned here holds for one epoch only.
//
// The package only does the arithmetic. Its callers read the database for it.
//
// # Invariants
//
//   - A floor never rises past the horizon, nor past a row that a scan has seen.
//   - A floor rises only by a scan that began after that horizon was learned.
//   - A row below the floors of a [View] is from a transaction that the view lists as ignored.
//   - Forgetting is always safe. It costs one slow claim.
//
// Lock order: a [Floors], and then its [Horizon]. No code calls out while holding either.
package floor
