package census

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/floor"
)

// quietSampleEvery is how often the horizon is sampled while few messages are added. An
// idle client may poll several times a second, and should not read pg_locks each time.
const quietSampleEvery = 5 * time.Second

// Census reads the topics of one outbox, or those in a range of names. It is safe for concurrent use.
type Census struct {
	// Horizon is the client's one horizon. Its claims keep it fresh too.
	Horizon *floor.Horizon

	db         *dbwrap.DB
	from, upto string

	mu      sync.Mutex
	ready   *memory[firstIDs]
	waiting *memory[firstWaiting]
	// maySample is the database's answer to MaySample, given at askedAt.
	maySample bool
	askedAt   time.Time
	// sampleAt is when the horizon is next worth a sample.
	sampleAt time.Time
}

// New returns a census of every topic, which knows nothing yet.
func New(db *dbwrap.DB) *Census { return &Census{Horizon: new(floor.Horizon), db: db} }

// Depth says how far to look for a topic's ready messages.
type Depth int

const (
	// NoLane does not look for them.
	NoLane Depth = iota
	// AnyLane finds at least one, if there is any.
	AnyLane
	// EveryLane finds the first of each lane.
	EveryLane
)

// Floors is where a reading starts in each of its topics, as the arguments of a query.
type Floors struct {
	// IDs has a floor for every Span lanes, topic after topic. It is empty for [NoLane].
	IDs  []int64
	Span int32
	Dues []pgtype.Timestamptz
	// Held is false for a topic that has no message waiting for a hold, unless it has a hold.
	Held []bool
}

// Query is one more statement to make from a reading's floors. It is run as a [dbwrap.Step] is.
type Query func(*dbsqlc.Queries, Floors) error

// List finds every topic that has something.
func (c *Census) List(ctx context.Context, depth Depth) (Heads, error) {
	return c.read(ctx, nil, depth, nil)
}

// Read looks at the named topics, and runs the queries in the same round trip.
func (c *Census) Read(ctx context.Context, topics []string, depth Depth, queries ...Query) (Heads, error) {
	if len(topics) == 0 {
		return Heads{}, nil
	}
	return c.read(ctx, topics, depth, queries)
}

// Seed starts a topic's new floors at what is known of it, so that its first claim
// need not pass all its dead rows.
func (c *Census) Seed(topic string, floors *floor.Floors) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ready != nil {
		ready, waiting := c.ready.entry(topic), c.waiting.entry(topic)
		floors.Seed(ready.mark, ready.first.lowest, waiting.mark, waiting.first.due)
	}
}

// errBadFloors says that a reading may have missed rows.
var errBadFloors = errors.New("the floors did not hold")

func (c *Census) read(ctx context.Context, topics []string, depth Depth, queries []Query) (Heads, error) {
	for restarts := 0; ; restarts++ {
		maySample, err := c.askMaySample(ctx)
		if err != nil {
			return Heads{}, err
		}
		r := c.begin(topics, depth, restarts, maySample)
		if err = c.db.Together(ctx, r.steps(ctx, queries)...); err == nil && maySample {
			err = c.finish(r)
		}
		switch code := dbwrap.Code(err); {
		case errors.Is(err, errBadFloors):
		case maySample && restarts == 0 && (code == dbwrap.InsufficientPrivilege || code == dbwrap.FeatureNotSupported):
			c.forget() // The role or the server has changed, so ask again.
		case err != nil:
			return Heads{}, err
		default:
			return r.heads, nil
		}
	}
}

func (c *Census) askMaySample(ctx context.Context) (bool, error) {
	c.mu.Lock()
	may, known := c.maySample, time.Since(c.askedAt) < readyLife
	c.mu.Unlock()
	if known {
		return may, nil
	}
	may, err := c.db.MaySample(ctx)
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.maySample, c.askedAt = may, time.Now()
	}
	return may, err
}

func (c *Census) forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ready, c.waiting, c.askedAt, c.sampleAt = nil, nil, time.Time{}, time.Time{}
}

// begin works out a reading's floors. Without maySample they could not be checked, so it has none.
func (c *Census) begin(topics []string, depth Depth, restarts int, maySample bool) *reading {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !maySample {
		c.ready, c.waiting = nil, nil
	}
	c.ready, c.waiting = c.ready.renewed(readyLife), c.waiting.renewed(waitingLife)
	r := &reading{depth: depth, upto: c.upto, checked: maySample, waiting: c.waiting.scan(topics, c.from)}
	if depth != NoLane {
		r.ready = c.ready.scan(topics, c.from)
	}
	r.outlook = c.Horizon.Outlook(restarts)
	r.safe, r.ticket, r.sampling = c.Horizon.Look()
	r.sampling = r.sampling && maySample && !time.Now().Before(c.sampleAt)
	return r
}

// finish checks the floors that a reading started at, and learns better ones from it.
func (c *Census) finish(r *reading) error {
	if r.sampling {
		r.sample.Epoch = r.state.Epoch
		if fresh, ok := c.Horizon.Observe(r.ticket, r.sample); ok {
			r.safe = fresh
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	holds := r.outlook.Holds(r.state.Epoch, r.state.LastID, r.state.Now.Time)
	if r.sampling {
		c.sampleAt = time.Now().Add(quietSampleEvery)
	}
	if r.state.Epoch != 0 && (r.safe.Mark(r.state.Epoch) == nil || r.safe.Behind(r.state.LastID)) || !holds && !r.sampling {
		c.sampleAt = time.Time{}
	}
	switch {
	case !holds && r.hasFloors():
		c.ready, c.waiting = nil, nil
		return errBadFloors
	case len(r.ended) > 0 && holds:
		c.Horizon.Ended(r.ended)
		return errBadFloors
	}

	r.heads.EpochErased = r.state.Epoch == 0
	if mark := r.safe.Mark(r.state.Epoch); mark != nil && (holds || r.sampling) {
		learnWaiting(&r.waiting, mark, r.heads.Waiting)
		if r.depth != NoLane {
			learnReady(&r.ready, mark, r.heads.Ready)
		}
	}
	return nil
}
