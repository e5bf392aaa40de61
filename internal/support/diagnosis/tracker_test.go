package diagnosis

import (
	"errors"
	"testing"
	"time"
)

var (
	errDown = errors.New("down")
	start   = time.Date(2026, 3, 1, 9, 0, 0, 0, time.UTC)

	unavailable = Failure{Whole: true, Err: errDown}
	firstFail   = Failure{Firsts: 1, Err: errDown}
	retryFails  = Failure{Err: errDown}
	refused     = Failure{Firsts: 1, Deaths: 1, Err: errDown}
)

// client is a tracker with a clock, and a record that it shares with other clients.
type client struct {
	Tracker
	now    time.Time
	record *Outage
}

func (c *client) stored() bool { return !c.record.Since.IsZero() }

func (c *client) read() Record {
	return Record{Stored: c.stored(), Current: c.stored(), ReadAfter: c.now}
}

func (c *client) fails(failures ...Failure) *client {
	for _, f := range failures {
		c.now = c.now.Add(time.Minute)
		c.Failed(f, c.read(), c.now)
		c.publish()
	}
	return c
}

func (c *client) delivers() *client {
	*c.record = Outage{}
	c.Delivered()
	return c.publish()
}

func (c *client) findsNothing(noneWaiting bool) *client {
	c.FoundNothing(noneWaiting, c.read())
	return c.publish()
}

func (c *client) publish() *client {
	if outage, err := c.ToSave(c.now); err != nil {
		outage.Since = earliest(outage.Since, c.record.Since)
		*c.record = outage
		c.Saved(true, c.now)
	}
	if c.ToRemove() && !c.record.Refusing {
		*c.record = Outage{}
	}
	return c
}

func TestWhatCountsAsAnOutage(t *testing.T) {
	for name, c := range map[string]struct {
		story             func(a, b *client)
		failing, recorded bool
	}{
		"unavailable once":            {func(a, _ *client) { a.fails(unavailable) }, true, true},
		"one message, many times":     {func(a, _ *client) { a.fails(firstFail, retryFails, retryFails, retryFails) }, false, false},
		"two messages":                {func(a, _ *client) { a.fails(firstFail, refused, retryFails) }, false, false},
		"three messages":              {func(a, _ *client) { a.fails(firstFail, firstFail, firstFail).findsNothing(false) }, true, true},
		"three, around a delivery":    {func(a, _ *client) { a.fails(firstFail, firstFail).delivers().fails(firstFail) }, false, false},
		"three refusals":              {func(a, _ *client) { a.fails(refused).findsNothing(true).fails(refused, refused).findsNothing(true) }, true, true},
		"purged":                      {func(a, _ *client) { a.fails(unavailable).findsNothing(true) }, false, false},
		"purged, then one bad":        {func(a, _ *client) { a.fails(unavailable).findsNothing(true).fails(firstFail) }, false, false},
		"a retry after a restart":     {func(a, b *client) { b.fails(unavailable); a.fails(retryFails).findsNothing(false) }, true, true},
		"purged before a restart":     {func(a, b *client) { b.fails(unavailable); a.findsNothing(true).fails(firstFail) }, false, false},
		"another client's retries":    {func(a, b *client) { a.delivers(); b.fails(unavailable); a.fails(retryFails).findsNothing(false) }, false, true},
		"a detached retry is running": {func(a, _ *client) { a.fails(Failure{Whole: true, Detached: true, Err: errDown}).findsNothing(false) }, true, true},
		"another client delivered":    {func(a, b *client) { a.fails(unavailable); b.delivers(); a.findsNothing(false) }, false, false},
		"the only client that fails":  {func(a, b *client) { a.fails(unavailable); b.delivers(); a.findsNothing(true).fails(unavailable) }, true, true},
	} {
		record := new(Outage)
		a, b := &client{now: start, record: record}, &client{now: start, record: record}
		c.story(a, b)
		if _, err := a.Outage(1, a.now); (err != nil) != c.failing || a.stored() != c.recorded {
			t.Errorf("%s: the error is %v and the record %+v, want failing %v and recorded %v", name, err, *record, c.failing, c.recorded)
		}
	}
}

func TestAnOutageBeginsWithItsFirstNewFailure(t *testing.T) {
	c := (&client{now: start, record: new(Outage)}).fails(retryFails, retryFails, firstFail, firstFail, firstFail)
	if outage, _ := c.Outage(1, c.now); !outage.Since.Equal(start.Add(3*time.Minute)) || !c.record.Since.Equal(outage.Since) {
		t.Errorf("since %v, and in the record %v; want the third minute after %v", outage.Since, c.record.Since, start)
	}
}

func TestRefusalsLapse(t *testing.T) {
	c := (&client{now: start, record: new(Outage)}).fails(refused, refused, refused).findsNothing(true)
	for after, want := range map[time.Duration]bool{RefusalsCountFor - time.Second: true, RefusalsCountFor: false} {
		_, err := c.Outage(1, c.now.Add(after))
		if recorded := (Facts{Outage: *c.record, Now: c.now.Add(after)}).InOutage(); (err != nil) != want || recorded != want {
			t.Errorf("after %v: the error is %v and the record says %v, want failing %v", after, err, recorded, want)
		}
	}
}

func TestARecordThatADeliveryOvertookIsRemoved(t *testing.T) {
	var tracker Tracker
	tracker.Failed(unavailable, Record{}, start)
	if _, err := tracker.ToSave(start); err == nil {
		t.Fatal("there is nothing to save")
	}
	tracker.Delivered()
	tracker.ToRemove() // That pass's statement comes first, and finds nothing.
	if tracker.Saved(true, start); !tracker.ToRemove() {
		t.Error("the record would stay")
	}
}

func TestAClaimOlderThanTheRecordDoesNotEndTheOutage(t *testing.T) {
	c := &client{now: start, record: new(Outage)}
	older := c.read()
	c.fails(refused, refused, refused).FoundNothing(true, older)
	if _, err := c.Outage(1, c.now); err == nil {
		t.Error("the outage is forgotten")
	}
}

// Under a pattern, a topic's first failures are those of batches that it shares, which say nothing of its policy.
func TestAMissingPolicyIsSavedAsSoonAsItShows(t *testing.T) {
	var tracker Tracker
	for i, step := range []struct{ noPolicy, saved bool }{{false, true}, {false, false}, {true, true}, {true, false}, {false, true}} {
		tracker.Failed(Failure{Whole: true, NoPolicy: step.noPolicy, Err: errDown}, Record{Stored: true}, start)
		if outage, err := tracker.ToSave(start); (err != nil) != step.saved || step.saved && outage.NoPolicy != step.noPolicy {
			t.Errorf("failure %d: ToSave returned %+v and %v, want %+v", i, outage, err, step)
		}
	}
}
