package chaos

import (
	"slices"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox/e2e/internal/history"
	"github.com/pgoutbox/pgoutbox/e2e/internal/rig"
	"github.com/pgoutbox/pgoutbox/e2e/internal/wire"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// sabotage is a bug put into the outbox on purpose, and a script that brings it out.
type sabotage struct {
	name    string
	patches []patch
	setup   rig.Config
	script  func(*testing.T, *rig.Rig)
	want    history.Breach
}

// The scripts use one topic, with one claim at a time, so they need no luck.
const scripted = "orders"

func exclusive(lease time.Duration) rig.Config {
	return rig.Config{Topics: map[string]history.Topic{scripted: {Exclusive: true}}, Lease: lease}
}

var sabotages = []sabotage{
	{
		name: "a floor that skips a late commit",
		patches: []patch{
			{"internal/floor/horizon.go", "h.writers, h.latest = follow(", "s.Writers = nil"},
		},
		setup: exclusive(time.Hour), script: commitLate, want: history.Lost,
	},
	{
		name: "a provisional floor that is not checked",
		patches: []patch{
			{"internal/claim/provisional.go", "return len(c.ignored) > 0", "return false"},
			// Otherwise it would be a race, between the next message and the next look for open producers.
			{"internal/floor/horizon.go", "return h.safe, Ticket(h.samples),", "if len(h.safe.aside) > 0 { h.sampledAt = time.Now() }"},
		},
		setup: exclusive(time.Hour), script: commitOnceSetAside, want: history.OutOfOrder,
	},
	{
		name: "a claim out of order",
		patches: []patch{
			{"internal/claim/take.go", "return cmp.Or(cmp.Compare(a.Group", "a, b = b, a"},
		},
		setup: exclusive(time.Hour), script: drainBacklog, want: history.OutOfOrder,
	},
	{
		// Each layer of the fence would stop the deposed holder by itself, so all of them go.
		name: "a missing fence",
		patches: []patch{
			{"internal/lease/takeover.go", "reserve, cancel := dbwrap.Uninterrupted(", "locks = claim.Locks{Gate: 1, HolderTag: 1}"},
			{"internal/session/reap.go", "if tags := found.Lapsed;", "found.Lapsed = nil"},
			{"internal/lane/lane.go", "return lane >= Priorities || lane == 0 && exclusive", "exclusive = false"},
			{"internal/claim/settle.go", "if c.req.Token != 0 &&", "c.req.Token = 0"},
		},
		setup: exclusive(lease), want: history.Unfenced,
		script: func(_ *testing.T, r *rig.Rig) { r.FreezeHolderInFlush(scripted) },
	},
	{
		name: "retries ahead of new messages",
		patches: []patch{
			{"internal/rules/topic.go", "return p\n", "p.Turn, p.Retries, p.RetriesAt = RetriesAlone, p.Rows, time.Time{}"},
		},
		setup: crowded, script: addAmidRetries, want: history.Starved,
	},
	{
		name: "a detached call that does not hold its key",
		patches: []patch{
			{"internal/delivery/place.go", "if p.Place == claim.Blocking &&", "if p.Call != 0 { p.Place = claim.Timer; clear(held) }"},
		},
		setup: rig.Config{
			Topics: map[string]history.Topic{scripted: {Retries: true, Detaches: true, Troubled: map[string]history.Trouble{"slow": history.Slow}}},
			Lease:  time.Hour, Workers: 1,
		},
		script: drainSlowKey, want: history.OutOfOrder,
	},
	{
		name: "a skipped message of another topic that counts as delivered",
		patches: []patch{
			{"internal/delivery/mixed.go", "failedIn := map[string][]string{}", "failed = nil"},
		},
		setup:  rig.Config{Topics: numbered(2, history.Topic{Pattern: "tenant.*", Retries: true}), Lease: time.Hour, Workers: 1},
		script: failOneOfTwoTenants, want: history.Lost,
	},
	{
		name: "a commit that leaves its adds behind",
		patches: []patch{
			{"internal/produce/tx.go", "if !t.nested && t.plainCommit &&", "t.forgetAdds()"},
		},
		setup: exclusive(time.Hour), script: commitGathered, want: history.Lost,
	},
}

// commitLate commits a message once the consumer is well past its id.
func commitLate(t *testing.T, r *rig.Rig) {
	// A consumer moves its floor after a few hundred messages, however little time they take.
	const rounds, perRound = 4, 500
	producer := r.Producer()
	r.Consumer()
	late, _ := producer.Open(scripted, 1)
	for range rounds {
		r.AwaitDelivery(producer.Add(scripted, perRound))
	}
	if err := late.Commit(); err != nil {
		t.Fatal(err)
	}
	// This one is added after that commit, so the late message cannot rightly come after it.
	r.AwaitDelivery(producer.Add(scripted, 1))
}

// commitOnceSetAside commits a message that the consumer has stopped waiting for, and another after it.
func commitOnceSetAside(t *testing.T, r *rig.Rig) {
	producer := r.Producer()
	r.Consumer()
	late, number := producer.Open(scripted, 1)
	r.AwaitDelivery(producer.Add(scripted, 1))
	// However slow the machine, the claim after each pause looks for open producers, or one just has.
	for range 2 {
		time.Sleep(setAsideWithin)
		r.AwaitDelivery(producer.Add(scripted, 1))
	}
	if err := late.Commit(); err != nil {
		t.Fatal(err)
	}
	r.AwaitDelivery(producer.Add(scripted, 1))
	// So many messages make the consumer look again, and find the late one.
	r.AwaitDelivery(producer.Add(scripted, 1000))
	r.AwaitDelivery(number)
}

func commitGathered(t *testing.T, r *rig.Rig) {
	producer := r.Producer()
	tx, err := producer.BeginGathering([]wire.Message{{Topic: scripted}})
	if err == nil {
		err = tx.Commit()
	}
	if err != nil {
		t.Fatal(err)
	}
	r.Consumer()
	r.AwaitDelivery(producer.Add(scripted, 1))
}

func drainBacklog(_ *testing.T, r *rig.Rig) {
	producer := r.Producer()
	producer.Add(scripted, 1)
	last := producer.Add(scripted, 1)
	r.Consumer()
	r.AwaitDelivery(last)
}

// drainSlowKey has three calls that take long, each with a quick one behind it.
func drainSlowKey(_ *testing.T, r *rig.Rig) {
	producer := r.Producer()
	producer.AddKeys(scripted, slices.Repeat([]string{"slow"}, 10)...)
	producer.Stop()
	r.Consumer()
	r.Drain()
}

// failOneOfTwoTenants has one key in two topics of a batch. A flaky destination refuses the very first message once.
func failOneOfTwoTenants(_ *testing.T, r *rig.Rig) {
	r.SetMood(rig.Flaky)
	producer := r.Producer()
	producer.AddKeys("tenant.0", "k")
	producer.AddKeys("tenant.1", "k")
	producer.Stop()
	r.Consumer()
	r.Drain()
}

func (s sabotage) run(t *testing.T, worker string) *history.Report {
	config := s.setup
	config.URL, config.Worker, config.Env = pgtest.Database(t), worker, []string{sabotageVariable + "=" + s.name}
	r := rig.New(t, config)
	s.script(t, r)
	return history.Check(r.Finish())
}

func TestCheckerCatchesSabotage(t *testing.T) {
	long.Test(t, "it builds a second worker, and plays each script twice")
	t.Parallel()
	sound, sabotaged := rig.Worker(t), buildSabotaged(t)
	for _, s := range sabotages {
		t.Run(s.name, func(t *testing.T) {
			if err := s.run(t, sound).Err(); err != nil {
				t.Errorf("the outbox as it is fails the script:\n%v", err)
			}
			report := s.run(t, sabotaged)
			if report.Breaches[s.want] == 0 {
				t.Fatalf("the checker missed it; want %q, got: %v", s.want, report.Err())
			}
			t.Logf("caught, as it should be:\n%v", report.Err())
		})
	}
}
