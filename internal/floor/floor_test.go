package floor

import (
	"testing"
	"time"
)

// world feeds samples to a horizon, and scans of an empty lane to floors.
type world struct {
	horizon Horizon
	floors  Floors
}

func newWorld() *world {
	w := &world{}
	w.floors.Horizon = &w.horizon
	return w
}

func (w *world) floorAfter(epoch, lastID int64, writers ...Writer) int64 {
	from := w.floors.View()
	_, ticket, _ := w.horizon.Look()
	safe, _ := w.horizon.Observe(ticket, Sample{Epoch: epoch, LastID: lastID, Now: time.Unix(1, 0), Writers: writers})
	w.floors.Raise(safe, Scan{From: from, Epoch: epoch, Heads: []int64{0}})
	return w.floors.View().IDs[0]
}

func TestFloorWaitsForWriters(t *testing.T) {
	a, b, prepared := Writer{Name: "3/1", IDs: true}, Writer{Name: "4/1", IDs: true}, Writer{Name: "-1/9", Prepared: true, IDs: true}
	w := newWorld()
	for _, step := range []struct {
		why           string
		epoch, lastID int64
		writers       []Writer
		want          int64
	}{
		{"no writers", 1, 10, nil, 11},
		{"a may hold an id up to 20", 1, 20, []Writer{a}, 11},
		{"a is still open", 1, 30, []Writer{a, b}, 11},
		{"a has ended; b came after 20", 1, 40, []Writer{b}, 21},
		{"b may be the prepared one", 1, 50, []Writer{prepared}, 21},
		{"all have ended", 1, 60, nil, 61},
		{"a crash voids the floor", 2, 70, nil, 0},
		{"it is learned again", 2, 70, nil, 71},
		{"the sequence was set back", 2, 5, nil, 0},
	} {
		if got := w.floorAfter(step.epoch, step.lastID, step.writers...); got != step.want {
			t.Fatalf("%s: floor %d, want %d", step.why, got, step.want)
		}
	}
}

func TestOverlappingSampleIsRefused(t *testing.T) {
	var h Horizon
	_, ticket, _ := h.Look()
	if _, ok := h.Observe(ticket, Sample{Epoch: 1, LastID: 9, Writers: []Writer{{Name: "3/1"}}}); !ok {
		t.Fatal("the first sample was refused")
	}
	if _, ok := h.Observe(ticket, Sample{Epoch: 1, LastID: 9}); ok {
		t.Fatal("a sample that may predate the writer was accepted")
	}
}
