package rules

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

const (
	callTakes    = time.Millisecond
	flushTimeout = 10 * time.Second
	maxBytes     = 1 << 20
	// traffic is how long messages keep being added.
	traffic = 20 * time.Minute
)

var (
	epoch   = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	errBad  = errors.New("bad message")
	errDown = errors.New("the destination is down")
	errHung = errors.New("timed out")
)

// trouble is what is wrong with a message, if anything.
type trouble int

const (
	healthy trouble = iota
	alwaysFails
	// throttled is snoozed until half the traffic has been added.
	throttled
	hangs
)

// mix is one simulated run's traffic and destination.
type mix struct {
	policy    Policy
	batchSize int
	exclusive bool
	// names says that the flusher names its failures. Otherwise it fails whole batches.
	names bool
	// The destination answers outageErr from downAt until upAt.
	downAt, upAt time.Time
	outageErr    error

	msgs     []*stored
	troubles map[int64]trouble
}

func (m *mix) String() string {
	return fmt.Sprintf("%d messages, %d in trouble; %+v; batches of %d; exclusive %t; names %t; outage %v for %v",
		len(m.msgs), len(m.troubles), m.policy, m.batchSize, m.exclusive, m.names, m.outageErr, m.upAt.Sub(m.downAt))
}

func pick[T any](r *rand.Rand, among ...T) T { return among[r.IntN(len(among))] }

func newMix(seed uint64) *mix {
	r := rand.New(rand.NewPCG(seed, 0))
	m := &mix{
		policy: pick(r, Policy{}, Policy{MaxAttempts: 1}, Policy{MaxAttempts: 3}, Policy{MaxAttempts: 1, OutageGrace: time.Hour},
			Policy{MaxAttempts: 2, BaseDelay: 10 * time.Millisecond, OutageGrace: time.Hour}),
		batchSize: pick(r, 1, 2, 10, 30, 1000), exclusive: r.IntN(8) == 0, names: r.IntN(3) > 0, troubles: map[int64]trouble{},
	}
	if m.outageErr = pick(r, nil, nil, errDown, errDown, verdict.Attach(errDown, verdict.Verdict{Unavailable: true})); m.outageErr != nil {
		m.downAt = epoch.Add(pick(r, 0, time.Second, traffic/4))
		m.upAt = m.downAt.Add(pick(r, 3*time.Second, time.Minute, traffic/2))
	}

	large := pick[int64](r, 0, 0, maxBytes/2+1)

	// Each kind of message comes in bursts, on keys of its own or on none.
	add := func(kind trouble, keys, each int) {
		keyed := m.exclusive || r.IntN(4) > 0
		at := epoch
		for n := range keys * each {
			if r.IntN(40) == 0 || kind == healthy && r.IntN(4) == 0 {
				at = epoch.Add(time.Duration(r.Int64N(int64(pick(r, 2*time.Second, traffic)))))
			}
			msg := &stored{addedAt: at, Message: Message{ID: int64(len(m.msgs)), Size: pick(r, 0, 0, 0, 0, 0, 0, 0, large)}}
			if keyed {
				msg.Key = fmt.Sprint(kind, "/", n%keys)
			}
			if m.msgs = append(m.msgs, msg); kind != healthy {
				m.troubles[msg.ID] = kind
			}
		}
	}
	add(alwaysFails, pick(r, 0, 1, 5, 20, 150), pick(r, 1, 1, 2))
	add(throttled, pick(r, 0, 0, 1, 10), pick(r, 1, 5))
	add(hangs, pick(r, 0, 0, 0, 1), 1)
	add(healthy, pick(r, 1, 3, 30), pick(r, 1, 6))
	slices.SortStableFunc(m.msgs, func(a, b *stored) int { return a.addedAt.Compare(b.addedAt) })
	return m
}

func (m *mix) isDown(now time.Time) bool { return !now.Before(m.downAt) && now.Before(m.upAt) }

// answer is the destination's, to one message.
func (m *mix) answer(msg *stored, now time.Time) error {
	switch kind := m.troubles[msg.ID]; {
	case m.isDown(now):
		return m.outageErr
	case kind == alwaysFails:
		return errBad
	case kind == hangs:
		return errHung
	case kind == throttled && now.Before(epoch.Add(traffic/2)):
		return verdict.Attach(errors.New("slow down"), verdict.Verdict{Snoozed: true, After: 90 * time.Second})
	default:
		return nil
	}
}

// flusher returns the mix's. called is told of each request, with the messages in it.
func (m *mix) flusher(w *world, called func([]*stored, error)) func([]*stored) Outcome {
	request := func(msgs []*stored, out *Outcome) (err error) {
		for _, msg := range msgs {
			if answer := m.answer(msg, w.now); err == nil || errors.Is(answer, errHung) {
				err = answer
			}
		}
		called(msgs, err)
		if w.now = w.now.Add(callTakes); errors.Is(err, errHung) {
			w.now, out.End, out.Took = w.now.Add(flushTimeout), TimedOut, flushTimeout
		}
		return err
	}
	if !m.names {
		return func(msgs []*stored) (out Outcome) {
			out.Err = request(msgs, &out)
			return out
		}
	}
	return func(msgs []*stored) (out Outcome) {
		named, stopped := map[int]error{}, map[string]bool{}
		var refusal error
		for i, msg := range msgs {
			if stopped[msg.Key] {
				continue
			}
			err := refusal
			if err == nil {
				err = request(msgs[i:i+1], &out)
			}
			if err == nil {
				continue
			}
			named[i], stopped[msg.Key], out.Err, out.Named = err, w.ordered(msg), err, named
			if verdict.Of(err).Unavailable {
				refusal = err
			} else if out.End == TimedOut {
				refusal = verdict.Attach(errHung, verdict.Verdict{Untried: true})
			}
		}
		return out
	}
}

func (m *mix) plainOutage() bool { return m.outageErr != nil && !verdict.Of(m.outageErr).Unavailable }

// firstLines shortens a list of complaints.
func firstLines(lines []string) string { return strings.Join(lines[:min(len(lines), 3)], "\n") }
