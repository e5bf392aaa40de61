package floor

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

// row is a message in lane 0 of a topic, with a due time as well.
type row struct {
	topic int
	bound
}

// transaction is a producer. Its locks can outlast its end.
type transaction struct {
	Writer
	rows []row
	over bool
}

// reading is a claim that is under way. Other things happen between its steps.
type reading struct {
	steps []func()
}

// model is a database and one client's floors, driven by a seed.
type model struct {
	t         *testing.T
	random    *rand.Rand
	horizon   Horizon
	floors    [3]Floors
	now       bound
	names     int64
	open      []*transaction
	ended     map[int64]bool
	committed []row
	readings  [3]reading
	// hidden counts the readings that missed a committed row, and were saved by the check.
	hidden int
}

func TestNoCommittedRowLiesBelowCheckedFloors(t *testing.T) {
	hidden, rewinds := 0, 0
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := &model{t: t, random: rand.New(rand.NewPCG(seed, 0)), ended: map[int64]bool{}}
			for i := range m.floors {
				m.floors[i].Horizon = &m.horizon
			}
			for range 20_000 {
				m.now.due += m.random.Int64N(20_000)
				if m.random.IntN(3) == 0 {
					m.produce()
				} else {
					m.read(&m.readings[m.random.IntN(len(m.readings))])
				}
			}
			hidden, rewinds = hidden+m.hidden, max(rewinds, m.horizon.safe.rewinds.last())
		})
	}
	if hidden == 0 || rewinds <= mostRewinds {
		t.Errorf("the model is too tame: the check saved %d readings, and a run had at most %d rewinds", hidden, rewinds)
	}
}

// produce makes one step of a producer. The older one is, the more seldom it is picked.
func (m *model) produce() {
	back := int(m.random.ExpFloat64() * 1.5)
	if back >= len(m.open) || len(m.open) < 8 && m.random.IntN(6) == 0 {
		m.names++
		m.open = append(m.open, &transaction{Writer: Writer{Name: fmt.Sprint(m.names)}})
		return
	}
	at := len(m.open) - 1 - back
	tx := m.open[at]
	switch action := m.random.IntN(10); {
	case tx.over:
		m.open = slices.Delete(m.open, at, at+1)
	case action < 4 && !tx.Prepared:
		m.add(tx)
	case action < 5 && !tx.Prepared && tx.XID != 0:
		tx.Name, tx.Prepared = "prepared "+tx.Name, true
	case action >= 7:
		if tx.over, m.ended[tx.XID] = true, true; action > 7 {
			m.committed = append(m.committed, tx.rows...)
		}
	}
}

// add draws an id, and usually goes on to store a row. Only some rows have a due time.
func (m *model) add(tx *transaction) {
	m.now.id++
	if tx.IDs = true; m.random.IntN(8) == 0 {
		return
	}
	if tx.XID == 0 {
		m.names++
		tx.XID = m.names
	}
	r := row{m.pickTopic(), bound{m.now.id, unbounded.due}}
	if m.random.IntN(2) == 0 {
		tx.Dues, r.due = true, m.now.due
	}
	tx.rows = append(tx.rows, r)
}

// pickTopic picks the last topic so seldom that it misses many rewinds.
func (m *model) pickTopic() int {
	if m.random.IntN(500) == 0 {
		return 2
	}
	return m.random.IntN(2)
}

// read makes the next step of a reading, or begins another.
func (m *model) read(r *reading) {
	if len(r.steps) == 0 {
		r.steps = m.claim(m.pickTopic())
	}
	r.steps[0]()
	r.steps = r.steps[1:]
}

// claim returns the steps of a claim, in the order that package claim makes them.
func (m *model) claim(topic int) []func() {
	floors := &m.floors[topic]
	var (
		scan   = Scan{Epoch: 1}
		safe   Safe
		ticket Ticket
		sample = Sample{Epoch: 1}
		missed []row
	)
	return []func(){
		func() {
			if scan.From = floors.Provisional(m.random.IntN(4) / 2); m.random.IntN(10) == 0 {
				scan.From = floors.View()
			}
		},
		func() { safe, ticket, _ = m.horizon.Look() },
		func() { sample.LastID, sample.Now = m.now.id, time.UnixMicro(m.now.due) },
		func() { sample.Writers = m.writers() },
		func() { missed = m.scan(topic, &scan) },
		func() {
			ended := slices.DeleteFunc(slices.Clone(scan.From.Ignored), func(xid int64) bool { return !m.ended[xid] })
			if len(missed) > 0 && len(ended) == 0 {
				m.t.Fatalf("rows %v lie below the floors %d and %d, which ignore %v", missed, scan.From.IDs[0], scan.From.dues[0], scan.From.Ignored)
			}
			m.hidden += min(len(missed), 1)
			m.horizon.Ended(ended)
		},
		func() {
			if m.random.IntN(2) == 0 {
				return
			}
			if fresh, ok := m.horizon.Observe(ticket, sample); ok {
				safe = fresh
			}
		},
		func() { floors.Raise(safe, scan) },
	}
}

func (m *model) writers() (writers []Writer) {
	for _, tx := range m.open {
		if tx.IDs {
			writers = append(writers, tx.Writer)
		}
	}
	return writers
}

// scan finds the topic's heads, after delivering most of what it sees. It returns the
// rows that the floors hid.
func (m *model) scan(topic int, scan *Scan) (missed []row) {
	head := unbounded
	m.committed = slices.DeleteFunc(m.committed, func(r row) bool {
		switch {
		case r.topic != topic:
		case r.id < scan.From.IDs[0] || r.due < scan.From.UntriedDue(0).Time.UnixMicro():
			missed = append(missed, r)
		case m.random.IntN(4) > 0:
			return true
		}
		if r.topic == topic && r.id >= scan.From.IDs[0] {
			head.id = min(head.id, r.id)
		}
		if r.topic == topic && r.due >= scan.From.dues[0] {
			head.due = min(head.due, r.due)
		}
		return false
	})
	scan.Heads, scan.Dues = []int64{0}, []pgtype.Timestamptz{{}}
	if head.id != unbounded.id {
		scan.Heads[0] = head.id
	}
	if head.due != unbounded.due {
		scan.Dues[0] = microseconds(head.due)
	}
	scan.Untried = scan.Dues
	return missed
}
