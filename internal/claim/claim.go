package claim

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/floor"
	"github.com/pgoutbox/pgoutbox/internal/rules"
)

// Locks are the keys of a topic's advisory locks. Each lock lasts until the end
// of the transaction that took it.
type Locks struct {
	// Gate is shared by every claim. A new lease holder takes it alone for a
	// moment, and so waits until no earlier claim is open.
	Gate int64
	// HolderTag is shared by the claims made under a lease. Nobody waits for it.
	// It shows in pg_locks which connections to end when the holder has lapsed.
	HolderTag int64
	// Slots plus the number of a lane is the lock of that slot.
	Slots int64
	// Grace is held by a claim that is using up the topic's OutageGrace.
	Grace int64
}

// LocksOf returns a topic's locks. Clients of every version must arrive at the
// same keys, so the words that they are made from never change.
func LocksOf(schema *dbwrap.Schema, topic string) Locks {
	return Locks{
		Gate: schema.LockKey("gate", topic), HolderTag: schema.LockKey("mark", topic),
		Slots: schema.LockKey("slots", topic), Grace: schema.LockKey("grace", topic),
	}
}

// Topic is what one client remembers of a topic from one claim to the next.
type Topic struct {
	Floors floor.Floors

	name    string
	db      *dbwrap.DB
	horizon *floor.Horizon
	locks   Locks
	// laneZeroOnly is set while claims find work in lane 0 only. See takeLaneZero.
	laneZeroOnly atomic.Bool
	// unbroken is set while each of those takes a full batch and skips no row. See surveyAfterTake.
	unbroken atomic.Bool
	// open is what OpenClaims returns.
	open atomic.Int32
	// lastRows is the size of the last batch. Memory for the next is sized by it.
	lastRows atomic.Int32
	// fairTurn says which lane goes first in the next fair claim.
	fairTurn atomic.Uint32
	// deep says that the last claim left a backlog. glanceFrom is the age, counted from
	// made, before which a glance would pass too many dead rows. See glance.go.
	deep       atomic.Bool
	made       time.Time
	glanceFrom atomic.Int64
	workers    atomic.Pointer[workerCount]
}

// NewTopic returns a topic that nothing is known of yet. The topics of one
// outbox share a horizon, because they share one sequence of ids.
func NewTopic(db *dbwrap.DB, horizon *floor.Horizon, name string) *Topic {
	return &Topic{Floors: floor.Floors{Horizon: horizon}, name: name, db: db, horizon: horizon, locks: LocksOf(db.Schema, name), made: time.Now()}
}

// OpenClaims returns how many of this client's claims are under way. Those for
// given ids do not count, as they want no share of the slots.
func (t *Topic) OpenClaims() int { return int(t.open.Load()) }

// Request says what to claim.
type Request struct {
	// MaxRows and MaxBytes cap the batch. One message may take it past MaxBytes, so
	// that a large one cannot be passed over for ever.
	MaxRows  int32
	MaxBytes int64
	// IDs, if not nil, limits the claim to those messages.
	IDs []int64
	// Holder is the caller's session, and Token the fencing token of its lease.
	// Each is 0 if it has none.
	Holder, Token int64
	// SessionTag is the lock that shows whose claim this is, or 0 if the caller has no
	// session just now.
	SessionTag int64
	// Plan says how many retries to take, and when.
	Plan rules.Plan
	// Fair shares the batch among the lanes, in place of oldest first.
	Fair bool
	// Workers is how many claims the caller makes at once. It gets its share of the slots by it.
	Workers int
	// ProbationRows replaces MaxRows while the topic is on probation. With 0 the
	// claim ignores probation, and all else that is known of crashes.
	ProbationRows int32
	// AsyncCommit does not wait for the commit to reach the disk.
	AsyncCommit bool
	// IdleLimit is how long the server lets the transaction sit idle before it
	// ends it. That frees the batch of a flusher that never returns.
	IdleLimit time.Duration
}

// Found is what a claim found in its topic. It tells the caller when to claim again.
type Found int

const (
	// SomeOfMore is a batch that may have left more behind.
	SomeOfMore Found = iota + 1
	// AllThereWas is a batch that left nothing ready behind.
	AllThereWas

	// The rest say why a claim has nothing to deliver.

	// NothingReady says that the topic has no message that is ready or due.
	NothingReady
	// Paused says that an operator has paused the topic.
	Paused
	// LockedByOthers says that there is work, but other claims have it. They may
	// roll it back without a wake-up, so look again soon.
	LockedByOthers
	// RetriesWait says that only retries and slow keys are due, and the plan allows none.
	RetriesWait
	// OnlyTidied says that the claim locked slots, and at most parked messages
	// or removed holds there. More may be ready, so claim again without waiting.
	OnlyTidied
	// NoneOfTheIDs says that each requested message is gone, taken, or not next in its order.
	NoneOfTheIDs
	// NeedsOwnClaim says that a mixed claim has left messages which only a claim of their
	// topic alone can take. It may have taken others.
	NeedsOwnClaim
)

// Claim is an open transaction that has taken a batch. It must be closed.
type Claim struct {
	// Rows are the messages to deliver: by group, by priority, and then oldest first.
	Rows  []Row
	Found Found
	// Backlog is how the topic's retries fared.
	Backlog rules.Backlog
	// RefusedASlot says that another claim had locked a slot that this one wanted.
	RefusedASlot bool
	// NextDue is when the topic's next waiting message is due, or zero if none waits.
	NextDue time.Time

	// AnyDue says that some waiting message was due when the claim began. RetriesDue says
	// that a retry was, which a mixed claim does not find out.
	AnyDue, RetriesDue bool

	// Parts is set for a mixed claim, whose Rows are those of its parts in turn. Only the
	// parts say what was found.
	Parts []*Claim
	// whole is the mixed claim that this one is a part of, or nil.
	whole *Claim
	// overCap says that the byte cap kept a mixed claim from taking some message.
	overCap bool

	// The state of the topic when the claim began.
	Exclusive, Archive, OnProbation bool
	// now is the database's time then.
	now      time.Time
	troubles troubles

	// CallsSession is the session that the batch's detached calls are stored under, or 0.
	CallsSession int64

	topic *Topic
	req   Request
	// ignored lists the open producers that the claim's floors ignore, while it is being
	// filled. restarts counts the times that one of those ended. See provisional.go.
	ignored  []int64
	restarts int
	// parked are messages whose key has a hold. Commit stores them behind it.
	parked []Row
	// retried lists the keys whose retry was taken. Their holds stay until Commit.
	retried []string
	// lockedSlots says that the claim has locked some, and gone on to take from them.
	lockedSlots bool
	// workers is how many share the topic's slots, and own how many of them are this
	// client's. Each is 0 until it is needed.
	workers, own int
	buffer       buffer
	bytes        int64 // the size of the payloads and headers taken so far

	conn     *pgx.Conn
	giveBack func(error) // returns conn to its pool; nil once closed
	lastErr  error       // of the last round trip, for giveBack
	lastUsed time.Time
	// usersSettings are those that the claim replaced.
	usersSettings string
	// wasLent says that a flusher has had the transaction.
	wasLent bool
	// role is the claim's own, as it was when the transaction was lent.
	role string
	// idleLimitCut says that [Claim.Watch] has lowered the transaction's idle limit.
	idleLimitCut bool
	// lastSteps are sent with the commit.
	lastSteps []func(*dbsqlc.Queries, context.Context) error
	// onCommit raises the floors past the batch, which is right only once it is gone.
	onCommit func()
}

// Open begins a transaction and takes a batch, which may be empty. On an
// exclusive topic whose lease the request does not show, it returns
// errs.ErrLeaseHeld or errs.ErrLeaseRequired.
func (t *Topic) Open(ctx context.Context, req Request) (*Claim, error) {
	return t.begin(ctx, req, (*Claim).fill)
}

// begin takes a connection, and has fill take the rows.
func (t *Topic) begin(ctx context.Context, req Request, fill func(*Claim, context.Context) error) (*Claim, error) {
	conn, giveBack, err := t.db.Lend(ctx)
	if err != nil {
		return nil, err
	}
	if req.IDs == nil {
		t.open.Add(1)
	}
	c := &Claim{topic: t, req: req, conn: conn, giveBack: giveBack}
	if err := c.fillChecked(ctx, fill); err != nil {
		c.Close(ctx)
		return nil, err
	}
	return c, nil
}

// MaxBytes is the request's.
func (c *Claim) MaxBytes() int64 { return c.req.MaxBytes }

// Trickle counts the new messages of a batch that is under half full.
func (c *Claim) Trickle() (n int) {
	if len(c.Rows) >= int(c.req.MaxRows)/2 || c.bytes >= c.req.MaxBytes/2 {
		return 0
	}
	for i := range c.Rows {
		if !c.Rows[i].Waited {
			n++
		}
	}
	return n
}

// Close puts the batch back unless it was committed, and gives up the
// connection. It may be called twice.
func (c *Claim) Close(ctx context.Context) {
	if c.giveBack == nil {
		return
	}
	dbwrap.Rollback(ctx, c.conn)
	c.giveBack(c.lastErr)
	c.giveBack = nil
	if c.req.IDs == nil {
		c.topic.open.Add(-1)
	}
}

// tookAny reports whether the claim has deleted any row, to deliver or to park.
func (c *Claim) tookAny() bool { return len(c.Rows)+len(c.parked) > 0 }

// send runs the steps on the claim's connection, in one round trip.
func (c *Claim) send(ctx context.Context, steps ...dbwrap.Step) error {
	if c.whole != nil {
		return c.whole.send(ctx, steps...)
	}
	if c.needsCheck(steps) {
		return c.sendChecked(ctx, steps)
	}
	return c.sendUnchecked(ctx, steps...)
}

func (c *Claim) sendUnchecked(ctx context.Context, steps ...dbwrap.Step) error {
	c.lastErr = c.topic.db.Schema.Pipeline(ctx, c.conn, steps...)
	c.lastUsed = time.Now()
	return c.lastErr
}

// call is a step that runs one generated query.
func call(query func(*dbsqlc.Queries) error) dbwrap.Step { return dbwrap.Step{Call: query} }
