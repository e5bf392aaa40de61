package upgrade

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
)

// numberHeader repeats a message's number, which is also its payload.
const numberHeader = "X-Number"

// The destination picks the messages that it treats badly by their numbers.
const (
	refusedOnceEvery = 11
	poisonEvery      = 53
)

func isPoison(number int) bool { return number%poisonEvery == poisonEvery-1 }

// ledger numbers the messages of the live topics, and is their destination. It fails
// the test as soon as one arrives damaged, twice or out of order.
type ledger struct {
	t      *testing.T
	server *httptest.Server

	mu       sync.Mutex
	messages []entry
	// lastInOrder has the highest number that has arrived of each order.
	lastInOrder map[string]int
	// latest has, for each kind of event, the highest number of a message that it has happened to.
	latest map[event]int
	// unsettled counts the messages that have been neither accepted nor refused for good.
	unsettled int
	commits   tally
}

type entry struct {
	topic string
	// order names the messages that must arrive in the order of their numbers. It is empty for none.
	order            string
	refused, settled bool
}

// event is something that happens to many messages, in words, such as "the old relay delivers on live.keyed".
type event string

func commits(producer string) event         { return event(producer + " commits") }
func delivers(consumer, topic string) event { return event(consumer + " delivers on " + topic) }

// tally sums up the transactions of one phase of the upgrade.
type tally struct {
	count   int
	longest time.Duration
}

func newLedger(t *testing.T) *ledger {
	l := &ledger{t: t, lastInOrder: map[string]int{}, latest: map[event]int{}}
	l.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		payload, err := io.ReadAll(r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.WriteHeader(l.receive(strings.ReplaceAll(r.URL.Path[1:], "-", " "), payload, r.Header.Get(numberHeader)))
	}))
	t.Cleanup(l.server.Close)
	return l
}

// urlFor returns the URL that a consumer posts to. It tells the ledger who is posting.
func (l *ledger) urlFor(consumer string) string {
	return l.server.URL + "/" + strings.ReplaceAll(consumer, " ", "-")
}

// enter gives a message its number. The messages of one order must be committed in the order of entering.
func (l *ledger) enter(topic, order string, msg pgoutbox.MessageOpts) (_ pgoutbox.MessageOpts, number int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	number = len(l.messages)
	l.messages = append(l.messages, entry{topic: topic, order: order})
	l.unsettled++
	msg.Payload = []byte(strconv.Itoa(number))
	msg.Headers = map[string]string{numberHeader: string(msg.Payload)}
	return msg, number
}

// receive returns the HTTP status with which the destination answers a message.
func (l *ledger) receive(consumer string, payload []byte, header string) (status int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	number, err := strconv.Atoi(string(payload))
	if err != nil || number < 0 || number >= len(l.messages) || header != string(payload) {
		l.t.Errorf("%s sent the payload %q with the header %q, which nobody added", consumer, payload, header)
		return http.StatusOK
	}
	msg := &l.messages[number]
	if number%refusedOnceEvery == 0 && !msg.refused {
		msg.refused = true
		return http.StatusInternalServerError
	}

	if msg.settled {
		// The test has no crash and no lost connection, so nothing excuses a duplicate.
		l.t.Errorf("%s sent message %d of %s a second time", consumer, number, msg.topic)
	} else {
		msg.settled = true
		l.unsettled--
	}
	if last := l.lastInOrder[msg.order]; msg.order != "" && number < last {
		l.t.Errorf("%s sent message %d of %s after message %d", consumer, number, msg.order, last)
	}
	l.lastInOrder[msg.order] = number
	if isPoison(number) {
		return http.StatusUnprocessableEntity
	}
	l.noteLocked(delivers(consumer, msg.topic), number)
	return http.StatusOK
}

func (l *ledger) note(e event, number int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.noteLocked(e, number)
}

func (l *ledger) noteLocked(e event, number int) { l.latest[e] = max(l.latest[e], number) }

func (l *ledger) noteCommit(producer string, number int, took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.noteLocked(commits(producer), number)
	l.commits = tally{count: l.commits.count + 1, longest: max(l.commits.longest, took)}
}

// endPhase logs the transactions since the last phase ended. Their times are not asserted
// on, since they include whatever else the machine was doing.
func (l *ledger) endPhase(name string) {
	l.t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.t.Logf("%s: %d transactions, the longest of which took %v", name, l.commits.count, l.commits.longest.Round(time.Millisecond))
	l.commits = tally{}
}

func (l *ledger) backlog() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unsettled
}

// awaitEach waits until each event has happened to a message that is entered from now on. It does
// so twice, because a consumer that cannot commit still delivers the one batch that it is stuck in.
func (l *ledger) awaitEach(when string, events ...event) {
	l.t.Helper()
	for range 2 {
		l.mu.Lock()
		next := max(1, len(l.messages))
		l.mu.Unlock()
		l.await(when, func() (missing []event) {
			return slices.DeleteFunc(slices.Clone(events), func(e event) bool { return l.latest[e] >= next })
		})
	}
}

// await waits until nothing is missing, and ends the test if it has failed. It calls missing with the ledger locked.
func (l *ledger) await(when string, missing func() []event) {
	l.t.Helper()
	for deadline := time.Now().Add(patience); !l.t.Failed(); time.Sleep(5 * time.Millisecond) {
		l.mu.Lock()
		events := missing()
		l.mu.Unlock()
		if len(events) == 0 {
			return
		}
		if time.Now().After(deadline) {
			l.t.Errorf("waited %v in vain for %q", patience, events[:min(len(events), 10)])
		}
	}
	l.t.Fatalf("that was %s", when)
}

func (l *ledger) awaitAllSettled() {
	l.t.Helper()
	l.await("after the last transaction", func() (missing []event) {
		for number, msg := range l.messages {
			if !msg.settled {
				missing = append(missing, event(fmt.Sprintf("message %d of %s arrives", number, msg.topic)))
			}
		}
		return missing
	})
}

// checkTables is for when every message is settled and the consumers have stopped. The poison messages must
// then be dead letters, and the others archived, each once, whichever version added and delivered it.
func (l *ledger) checkTables(s *site) {
	l.t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	want := map[string][]int{"messages": nil, "waiting": nil}
	for number := range l.messages {
		if isPoison(number) {
			want["dead"] = append(want["dead"], number)
		} else {
			want["archive"] = append(want["archive"], number)
		}
	}
	for table, want := range want {
		rows, err := s.pool.Query(l.t.Context(),
			"SELECT convert_from(payload, 'UTF8')::int FROM outbox."+table+" WHERE topic = ANY ($1) ORDER BY 1", liveTopics)
		s.must(err)
		got, err := pgx.CollectRows(rows, pgx.RowTo[int])
		s.must(err)
		if !slices.Equal(got, want) {
			l.t.Errorf("%s has %d messages of the live topics, which are not the %d that belong there", table, len(got), len(want))
		}
	}
	l.t.Logf("%d messages were delivered, and %d dead-lettered", len(want["archive"]), len(want["dead"]))
}
