package history

import (
	"maps"
	"slices"
	"testing"
	"time"
)

// story builds a history in which each step takes one tick.
type story struct {
	History
	now Instant
}

func newStory() *story {
	return &story{History: History{
		Dead: map[int]bool{},
		Topics: map[string]Topic{
			"shared":    {Retries: true},
			"ledger":    {Retries: true, Ledger: true},
			"exclusive": {Exclusive: true},
			"retried":   {Exclusive: true, Retries: true},
			"fenced":    {Exclusive: true, Ledger: true},
			"troubled":  {Retries: true, Detaches: true, Troubled: troubledKeys},
			"bounded":   {Retries: true, Troubled: troubledKeys, MostRetriesAhead: 2},
			"t.a":       {Pattern: "t.*", Retries: true, Troubled: troubledKeys},
			"t.b":       {Pattern: "t.*", Retries: true, Neighbour: true, MostRetriesAhead: 2},
		},
	}}
}

func (s *story) tick() Instant {
	s.now++
	return s.now
}

// begin adds one message for each key, and returns the transaction's index.
func (s *story) begin(topic string, keys ...string) int {
	s.Txs = append(s.Txs, Tx{Began: s.tick()})
	for _, key := range keys {
		s.Messages = append(s.Messages, Message{Tx: len(s.Txs) - 1, Topic: topic, Key: key})
	}
	return len(s.Txs) - 1
}

func (s *story) end(tx int, outcome Outcome, stored bool) {
	s.Txs[tx].Ended, s.Txs[tx].Outcome, s.Txs[tx].Stored = s.tick(), outcome, stored
}

func (s *story) commit(topic string, keys ...string) { s.end(s.begin(topic, keys...), Committed, true) }

// offer records an accepted flush that is not known to have committed.
func (s *story) offer(process string, token int64, numbers ...int) *Flush {
	flush := Flush{Process: process, Topic: s.Messages[0].Topic, Token: token, Began: s.tick(), Answered: s.tick()}
	for _, number := range numbers {
		if s.known(number) && s.Messages[number].Topic != flush.Topic {
			flush.Topic = s.Subscription(flush.Topic)
		}
		flush.Offers = append(flush.Offers, Offer{Number: number, Accepted: true})
	}
	s.Flushes = append(s.Flushes, flush)
	return &s.Flushes[len(s.Flushes)-1]
}

func (s *story) deliver(numbers ...int) { s.offer("a", 1, numbers...).Acked = true }

func (s *story) refuse(attempts int, numbers ...int) {
	flush := s.offer("a", 1, numbers...)
	for i := range flush.Offers {
		flush.Offers[i].Accepted, flush.Offers[i].Attempts = false, attempts
	}
}

func (s *story) write(token int64, numbers ...int) {
	s.Ledger = append(s.Ledger, Entry{Token: token, Numbers: numbers})
}

func (s *story) fault(process string, severs bool) Fault {
	s.Faults = append(s.Faults, Fault{Process: process, Severs: severs, Began: s.tick(), Ended: s.tick()})
	return s.Faults[len(s.Faults)-1]
}

type example struct {
	name string
	want Breach
	tell func(s *story)
}

const none Breach = ""

func checkAll(t *testing.T, examples []example) {
	t.Helper()
	for _, e := range examples {
		t.Run(e.name, func(t *testing.T) {
			s := newStory()
			e.tell(s)
			report := Check(&s.History)
			want := map[Breach]int{e.want: 1}
			delete(want, none)
			if !maps.Equal(report.Breaches, want) || (report.Err() == nil) != (e.want == none) {
				t.Errorf("want %v, got: %v", want, report.Err())
			}
		})
	}
}

func TestAtLeastOnce(t *testing.T) {
	checkAll(t, []example{
		{"delivered", none, func(s *story) { s.commit("shared", ""); s.deliver(0) }},
		{"dead-lettered", none, func(s *story) { s.commit("shared", ""); s.Dead[0] = true }},
		{"never offered", Lost, func(s *story) { s.commit("shared", "", ""); s.deliver(1) }},
		{"only refused", Lost, func(s *story) { s.commit("shared", ""); s.refuse(0, 0) }},
		{"answered commit that the database forgot", Lost, func(s *story) { s.end(s.begin("shared", ""), Committed, false) }},
		{"rolled back", none, func(s *story) { s.begin("shared", "") }},
		{"rolled back and offered", Phantom, func(s *story) { s.begin("shared", ""); s.refuse(0, 0) }},
		{"rolled back and dead", Phantom, func(s *story) { s.begin("shared", ""); s.Dead[0] = true }},
		{"damaged payload", Phantom, func(s *story) { s.commit("shared", ""); s.deliver(0, -1) }},
		{"unknown and absent", none, func(s *story) { s.end(s.begin("shared", ""), Unknown, false) }},
		{"unknown and delivered", none, func(s *story) { s.end(s.begin("shared", ""), Unknown, false); s.deliver(0) }},
		{"unknown, stored and absent", Lost, func(s *story) { s.end(s.begin("shared", ""), Unknown, true) }},
	})
}

func TestWritesTakeEffectOnce(t *testing.T) {
	delivered := func(s *story) { s.commit("ledger", ""); s.deliver(0) }
	checkAll(t, []example{
		{"once", none, func(s *story) { delivered(s); s.write(0, 0) }},
		{"never", NotOnce, delivered},
		{"twice", NotOnce, func(s *story) { delivered(s); s.write(0, 0); s.write(0, 0) }},
		{"for a dead letter", NotOnce, func(s *story) { delivered(s); s.write(0, 0); s.Dead[0] = true }},
	})
}

func TestDuplicatesNeedACause(t *testing.T) {
	twice := func(between func(s *story, first *Flush)) func(*story) {
		return func(s *story) {
			s.commit("shared", "")
			between(s, s.offer("b", 0, 0))
			s.deliver(0)
		}
	}
	checkAll(t, []example{
		{"no cause", NeedlessRepeat, twice(func(*story, *Flush) {})},
		{"failed flush", none, twice(func(_ *story, f *Flush) { f.Failed = true })},
		{"crash", none, twice(func(s *story, _ *Flush) { s.fault("b", true) })},
		{"database crash", none, twice(func(s *story, _ *Flush) { s.fault("", true) })},
		{"another's crash", NeedlessRepeat, twice(func(s *story, _ *Flush) { s.fault("c", true) })},
		{"clean shutdown", NeedlessRepeat, twice(func(s *story, _ *Flush) { s.fault("b", false) })},
		{"crash after the commit", NeedlessRepeat, twice(func(s *story, f *Flush) { f.Acked = true; s.fault("b", true) })},
		{"lost lease", none, twice(func(s *story, _ *Flush) { s.LeaseLosses = []LeaseLoss{{"b", "shared", s.tick()}} })},
		{"a later write was cancelled", none, twice(func(s *story, _ *Flush) { s.CutWrites = []CutWrite{{"b", "shared", s.tick()}} })},
		{"another's write was cancelled", NeedlessRepeat, twice(func(s *story, _ *Flush) { s.CutWrites = []CutWrite{{"c", "shared", s.tick()}} })},
		{"a write of another topic was cancelled", NeedlessRepeat, twice(func(s *story, _ *Flush) { s.CutWrites = []CutWrite{{"b", "retried", s.tick()}} })},
		{"an earlier write was cancelled", NeedlessRepeat, twice(func(s *story, _ *Flush) { s.CutWrites = []CutWrite{{"b", "shared", 0}} })},
		{"crash before the add", NeedlessRepeat, func(s *story) { s.fault("b", true); twice(func(*story, *Flush) {})(s) }},
		{"crash after the repeat", NeedlessRepeat, func(s *story) { twice(func(*story, *Flush) {})(s); s.fault("b", true) }},
		{"a thawed consumer comes last", none, func(s *story) {
			s.commit("shared", "")
			s.fault("b", true)
			s.deliver(0)
			s.offer("b", 0, 0)
		}},
	})
}

func TestOrder(t *testing.T) {
	swapped := func(topic, first, second string) func(*story) {
		return func(s *story) { s.commit(topic, first); s.commit(topic, second); s.deliver(1); s.deliver(0) }
	}
	checkAll(t, []example{
		{"one key", OutOfOrder, swapped("shared", "k", "k")},
		{"two keys", none, swapped("shared", "j", "k")},
		{"no keys", none, swapped("shared", "", "")},
		{"exclusive, two keys", OutOfOrder, swapped("exclusive", "j", "k")},
		{"exclusive with retries, two keys", none, swapped("retried", "j", "k")},
		{"exclusive with retries, no keys", OutOfOrder, swapped("retried", "", "")},
		{"one transaction", OutOfOrder, func(s *story) { s.commit("shared", "k", "k"); s.deliver(1, 0) }},
		{"not adjacent", OutOfOrder, func(s *story) {
			open := s.begin("shared", "k")
			s.commit("shared", "k")
			s.commit("shared", "k")
			s.end(open, Committed, true)
			s.deliver(2, 0, 1)
		}},
		{"overlapping transactions", none, func(s *story) {
			open := s.begin("shared", "k")
			s.commit("shared", "k")
			s.end(open, Committed, true)
			s.deliver(1, 0)
		}},
		{"after an unknown outcome", none, func(s *story) {
			s.end(s.begin("shared", "k"), Unknown, true)
			s.commit("shared", "k")
			s.deliver(1, 0)
		}},
		{"a late duplicate", none, func(s *story) {
			s.commit("shared", "k", "k")
			s.deliver(0, 1)
			s.offer("b", 0, 0).Failed = true
		}},
		{"only in the ledger", OutOfOrder, func(s *story) { s.commit("ledger", "k", "k"); s.deliver(0, 1); s.write(0, 1, 0) }},
		{"past a retry", OutOfOrder, func(s *story) { s.commit("shared", "k", "k"); s.refuse(0, 0); s.deliver(1); s.deliver(0) }},
		{"after a dead letter", none, func(s *story) {
			s.commit("shared", "k", "k")
			s.refuse(0, 0, 1)
			s.refuse(1, 0)
			s.deliver(1)
			s.Dead[0] = true
		}},
		{"before a dead letter's last attempt", OutOfOrder, func(s *story) {
			s.commit("shared", "k", "k")
			s.refuse(0, 0)
			s.deliver(1)
			s.refuse(1, 0)
			s.Dead[0] = true
		}},
		{"a dead letter that first waited behind a retry", none, func(s *story) {
			s.commit("shared", "k", "k")
			s.refuse(0, 0, 1)
			s.deliver(0)
			s.refuse(0, 1)
			s.Dead[1] = true
		}},
	})
}

func TestPatterns(t *testing.T) {
	// Message 0 has the key "k" in t.a, and comes twice. The first time, message 1 fails beside it.
	repeated := func(topic, key string) func(*story) {
		return func(s *story) {
			s.commit("t.a", "k")
			s.commit(topic, key)
			s.deliver(0, 1)
			s.Flushes[0].Offers[1].Accepted = false
			s.deliver(0, 1)
		}
	}
	checkAll(t, []example{
		{"repeated after its key failed in another topic", none, repeated("t.b", "k")},
		{"repeated after another key failed there", NeedlessRepeat, repeated("t.b", "j")},
		{"repeated after its key failed in its own topic", NeedlessRepeat, repeated("t.a", "k")},
		{"a mixed batch", none, func(s *story) { s.commit("t.a", ""); s.commit("t.b", ""); s.deliver(0, 1) }},
		{"a topic that is not the pattern's", Phantom, func(s *story) {
			s.commit("t.a", "")
			s.commit("shared", "")
			s.deliver(0, 1)
			s.Dead[1] = true
		}},
		{"one key in two topics", none, func(s *story) { s.commit("t.a", "k"); s.commit("t.b", "k"); s.deliver(1, 0) }},
		{"one key in one topic", OutOfOrder, func(s *story) { s.commit("t.a", "k"); s.commit("t.b", "k", "k"); s.deliver(2, 0, 1) }},
		{"a dead letter that was first skipped for another topic's key", none, func(s *story) {
			s.commit("t.a", "k")
			s.commit("t.b", "k", "k")
			s.refuse(0, 0, 2)
			s.deliver(0, 1)
			s.refuse(0, 2)
			s.Dead[2] = true
		}},
		{"held up by the same key in another topic", Starved, func(s *story) {
			s.commit("t.a", "bad")
			s.commit("t.b", "bad")
			s.relieve()
			s.deliver(0, 1)
		}},
		{"behind another topic's retries", Starved, func(s *story) {
			s.commit("t.a", "bad")
			s.commit("t.b", "k")
			for range 4 {
				s.refuse(0, 0)
			}
			s.deliver(1, 0)
		}},
	})
}

func TestFencing(t *testing.T) {
	handover := func(first, second int64) func(*story) {
		return func(s *story) {
			s.commit("exclusive", "", "")
			s.offer("a", first, 0).Acked = true
			s.offer("b", second, 1).Acked = true
		}
	}
	checkAll(t, []example{
		{"token grows", none, handover(1, 2)},
		{"token stays", Unfenced, handover(1, 1)},
		{"token falls", Unfenced, handover(2, 1)},
		{"deposed holder commits", Unfenced, func(s *story) { handover(1, 2)(s); s.Flushes[0].Answered = s.tick() }},
		{"deposed holder fails to commit", none, func(s *story) {
			handover(1, 2)(s)
			s.Flushes[0].Answered, s.Flushes[0].Acked = s.tick(), false
		}},
		{"only in the ledger", Unfenced, func(s *story) { s.commit("fenced", "", ""); s.deliver(0, 1); s.write(2, 0); s.write(1, 1) }},
	})
}

func TestCounts(t *testing.T) {
	s := newStory()
	s.commit("shared", "", "", "")
	s.begin("shared", "")
	s.end(s.begin("shared", ""), Unknown, true)
	s.offer("a", 0, 0, 1).Failed = true
	s.deliver(0, 1, 4)
	s.Dead[2] = true

	r := Check(&s.History)
	got := []int{r.Committed, r.RolledBack, r.Unknown, r.Delivered, r.Dead, r.Duplicates}
	if want := []int{4, 1, 1, 3, 1, 2}; !slices.Equal(got, want) {
		t.Errorf("committed, rolled back, unknown, delivered, dead, duplicates = %v, want %v", got, want)
	}
}

func TestFailoverTimes(t *testing.T) {
	s := newStory()
	s.commit("exclusive", "", "", "")
	s.deliver(0)
	survived := s.fault("a", true)
	s.deliver(1)
	bystander := s.fault("c", true)
	fatal := s.fault("a", true)
	next := s.offer("b", 2, 2)
	next.Acked = true

	want := next.Began - fatal.Began
	if got := s.Takeovers(fatal); !slices.Equal(got, []time.Duration{want}) {
		t.Errorf("takeovers = %v, want %v", got, want)
	}
	if got := append(s.Takeovers(survived), s.Takeovers(bystander)...); len(got) > 0 {
		t.Errorf("faults that deposed nobody have takeovers %v", got)
	}
	if got, ok := s.Outage(fatal); !ok || got != want {
		t.Errorf("outage = %v, %t, want %v", got, ok, want)
	}
	s.Faults = append(s.Faults, Fault{Severs: true, Began: fatal.Began, Ended: fatal.Ended})
	if got := s.Takeovers(fatal); len(got) > 0 {
		t.Errorf("a takeover during a database crash was measured: %v", got)
	}
}
