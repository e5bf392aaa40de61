package floor

import (
	"slices"
	"testing"
	"time"
)

// viewAt samples at a time, finds the lane empty, and returns the provisional floors.
func (w *world) viewAt(at time.Duration, lastID int64, writers ...Writer) *View {
	from := w.floors.Provisional(0)
	_, ticket, _ := w.horizon.Look()
	safe, _ := w.horizon.Observe(ticket, Sample{Epoch: 1, LastID: lastID, Now: time.Unix(0, 0).Add(at), Writers: writers})
	w.floors.Raise(safe, Scan{From: from, Epoch: 1, Heads: []int64{0}})
	return w.floors.Provisional(0)
}

func checkView(t *testing.T, why string, view *View, floor int64, ignored ...int64) {
	t.Helper()
	if view.IDs[0] != floor || !slices.Equal(view.Ignored, ignored) {
		t.Fatalf("%s: floor %d ignoring %v, want %d ignoring %v", why, view.IDs[0], view.Ignored, floor, ignored)
	}
}

func TestOpenProducersAreSetAsideAndRewoundOneByOne(t *testing.T) {
	long, short := Writer{Name: "3/1", XID: 7, IDs: true}, Writer{Name: "4/1", XID: 8, IDs: true}
	prepared := Writer{Name: "-1/8", XID: 8, IDs: true, Prepared: true}
	w := newWorld()
	checkView(t, "no writers", w.viewAt(0, 10), 11)
	checkView(t, "a new writer is waited for", w.viewAt(time.Second, 20, long), 11)
	checkView(t, "and then set aside", w.viewAt(2*time.Second, 30, long), 31, 7)
	checkView(t, "another is waited for", w.viewAt(time.Hour, 40, long, short), 31, 7)
	checkView(t, "both are set aside", w.viewAt(time.Hour+setAsideAfter, 50, long, short), 51, 7, 8)
	checkView(t, "a restart heeds the younger", w.floors.Provisional(1), 31, 7)
	checkView(t, "a plain view heeds both", w.floors.View(), 11)
	checkView(t, "the prepared one begins where it began", w.viewAt(2*time.Hour, 60, long, prepared), 31, 7)
	checkView(t, "and is set aside in turn", w.viewAt(3*time.Hour, 70, long, prepared), 71, 7, 8)
	w.horizon.Ended([]int64{8})
	checkView(t, "it has ended", w.floors.Provisional(0), 31, 7)
	checkView(t, "its locks linger", w.viewAt(4*time.Hour, 80, long, prepared), 31, 7)
	checkView(t, "they are gone", w.viewAt(5*time.Hour, 90, long), 91, 7)
	checkView(t, "the long one has ended", w.viewAt(6*time.Hour, 100), 11)
	checkView(t, "a scan from there", w.viewAt(7*time.Hour, 110), 111)
}

func TestWriterWithNoTransactionIDIsWaitedFor(t *testing.T) {
	w := newWorld()
	w.viewAt(0, 10)
	w.viewAt(time.Second, 20, Writer{Name: "3/1", IDs: true})
	checkView(t, "nothing could tell that it has ended", w.viewAt(time.Hour, 30, Writer{Name: "3/1", IDs: true}), 11)
}

func TestRewindLogStaysShortAndForgetsNoBound(t *testing.T) {
	var log rewinds
	const n = 10 * mostRewinds
	for i := range int64(n) {
		log = log.with(bound{100 * (i + 1), i + 1})
	}
	if len(log) != mostRewinds {
		t.Errorf("the log has %d entries", len(log))
	}
	for seen := range int64(n) {
		got, exact := log.after(int(seen)), bound{100 * (seen + 1), seen + 1}
		if got.min(exact) != got || seen >= n-mostRewinds/4 && got != exact {
			t.Fatalf("after rewind %d the floors go back to %v, want %v", seen, got, exact)
		}
	}
}
