package history

import "slices"

func (c *checker) collectDeliveries() {
	for i := range c.Flushes {
		flush := &c.Flushes[i]
		for _, offer := range flush.Offers {
			switch {
			case !c.known(offer.Number) || !c.mayCarry(flush, c.Messages[offer.Number].Topic):
				c.found(Phantom, "%v has a message that nobody added to its topic", flush)
			case c.txOf(offer.Number).Outcome == RolledBack:
				c.found(Phantom, "%v has the rolled-back %s", flush, c.describe(offer.Number))
			case offer.Accepted:
				c.deliveries[offer.Number] = append(c.deliveries[offer.Number], flush)
			}
		}
	}
}

func (c *checker) mayCarry(flush *Flush, topic string) bool {
	return flush.Topic == topic || flush.Topic == c.Subscription(topic)
}

// checkAtLeastOnce lets a commit of unknown outcome that left no business row
// be delivered or not: it can be visible on a primary that then fails.
func (c *checker) checkAtLeastOnce() {
	for number, deliveries := range c.deliveries {
		tx := c.txOf(number)
		if tx.Outcome == Unknown {
			c.report.Unknown++
		}
		if !tx.committed() {
			c.report.RolledBack++
			if c.Dead[number] {
				c.found(Phantom, "the rolled-back %s is a dead letter", c.describe(number))
			}
			continue
		}
		c.report.Committed++
		switch {
		case c.Dead[number]:
			c.report.Dead++
		case len(deliveries) > 0:
			c.report.Delivered++
		default:
			c.found(Lost, "%s", c.describe(number))
		}
	}
}

func (c *checker) checkLedger() {
	writes := make([]int, len(c.Messages))
	for _, entry := range c.Ledger {
		for _, number := range entry.Numbers {
			// An unknown number has been reported with its flush.
			if c.known(number) {
				writes[number]++
			}
		}
	}
	for number, got := range writes {
		want := 0
		if c.Topics[c.Messages[number].Topic].Ledger && c.txOf(number).committed() && !c.Dead[number] {
			want = 1
		}
		if got != want {
			c.found(NotOnce, "%s took effect %d times, want %d", c.describe(number), got, want)
		}
	}
}

// checkDuplicates wants a cause for every delivery of a message but one. That
// one need not be the last: a frozen consumer can deliver after its successor.
func (c *checker) checkDuplicates() {
	for number, deliveries := range c.deliveries {
		if len(deliveries) < 2 {
			continue
		}
		c.report.Duplicates += len(deliveries) - 1
		last := deliveries[len(deliveries)-1]
		sound := slices.DeleteFunc(slices.Clone(deliveries), func(f *Flush) bool { return c.undone(f, last) || c.failedElsewhere(number, f) })
		if len(sound) > 1 {
			c.found(NeedlessRepeat, "%s was in the %v and in the %v", c.describe(number), sound[0], sound[1])
		}
	}
}

// failedElsewhere reports whether the message's key did not go in another topic of the flush.
// The outbox cannot know how much of that key the flusher skipped, so all of it comes again.
func (c *checker) failedElsewhere(number int, flush *Flush) bool {
	own := c.Messages[number]
	return own.Key != "" && slices.ContainsFunc(flush.Offers, func(o Offer) bool {
		return !o.Accepted && c.known(o.Number) && c.Messages[o.Number].Key == own.Key && c.Messages[o.Number].Topic != own.Topic
	})
}

// undone reports whether something can have kept flush from committing, by the time of last.
func (c *checker) undone(flush, last *Flush) bool {
	if flush.Acked {
		return false
	}
	if flush.Failed {
		return true
	}
	claimed := c.earliestClaim(flush)
	severed := slices.ContainsFunc(c.Faults, func(f Fault) bool {
		return f.Severs && (f.Process == "" || f.Process == flush.Process) && f.Ended > claimed && f.Began < last.Began
	})
	// A starved consumer can lose its lease, and its batch, with no fault injected.
	deposed := last.Token != flush.Token && slices.ContainsFunc(c.LeaseLosses, func(l LeaseLoss) bool {
		return l.Process == flush.Process && l.Topic == flush.Topic && l.At > claimed
	})
	cut := slices.ContainsFunc(c.CutWrites, func(w CutWrite) bool {
		return w.Process == flush.Process && c.Subscription(w.Topic) == c.Subscription(flush.Topic) && w.At > flush.Began
	})
	return severed || deposed || cut
}

// earliestClaim bounds the time of a claim, which the destination does not see.
func (c *checker) earliestClaim(flush *Flush) Instant {
	var at Instant
	for _, offer := range flush.Offers {
		if c.known(offer.Number) {
			at = max(at, c.txOf(offer.Number).Began)
		}
	}
	return at
}
