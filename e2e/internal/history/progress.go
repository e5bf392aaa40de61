package history

// checkProgress wants each healthy message to arrive while the other keys of its
// topic are still troubled. It compares the order of events and counts retries,
// and never measures time, so a slow machine cannot fail it.
func (c *checker) checkProgress() {
	for number, deliveries := range c.deliveries {
		// A message that never arrived has been reported as lost.
		if !c.besideTrouble(number) || len(deliveries) == 0 {
			continue
		}
		most := c.Topics[c.Messages[number].Topic].MostRetriesAhead
		switch {
		case most > 0 && c.RetriesAhead(number) > most:
			c.found(Starved, "%s waited behind %d retries, want at most %d", c.describe(number), c.RetriesAhead(number), most)
		case !c.troubledAt(deliveries[0].Began):
			c.found(Starved, "%s arrived only after the trouble ended, at %v", c.describe(number), c.Relieved)
		default:
			c.report.BesideTrouble++
		}
	}
}

func (h *History) troubledAt(at Instant) bool { return h.Relieved == 0 || at < h.Relieved }

// besideTrouble reports whether a message is healthy, and was committed while other
// keys of its subscription were troubled.
func (h *History) besideTrouble(number int) bool {
	tx := h.txOf(number)
	return h.Topics[h.Messages[number].Topic].NearTrouble() && h.TroubleOf(number) == "" &&
		tx.Outcome == Committed && h.troubledAt(tx.Ended)
}

// HealthyWaiting counts the messages that would be starved if the trouble ended now.
func (h *History) HealthyWaiting() (waiting int) {
	arrived := make([]bool, len(h.Messages))
	for _, flush := range h.Flushes {
		for _, offer := range flush.Offers {
			if offer.Accepted && h.known(offer.Number) {
				arrived[offer.Number] = true
			}
		}
	}
	for number := range h.Messages {
		if !arrived[number] && h.besideTrouble(number) {
			waiting++
		}
	}
	return waiting
}

// RetriesAhead counts the retries of troubled messages that a message waited
// behind: those of its subscription between its commit and its own first try, or so far
// if it has had none. It leaves out first tries, for which any message must wait.
func (h *History) RetriesAhead(number int) (retries int) {
	tried := map[int]bool{}
	for _, flush := range h.Flushes {
		if h.Subscription(flush.Topic) != h.Subscription(h.Messages[number].Topic) {
			continue
		}
		for _, offer := range flush.Offers {
			if offer.Number == number {
				return retries
			}
			if tried[offer.Number] && h.TroubleOf(offer.Number) != "" && flush.Began > h.txOf(number).Ended {
				retries++
			}
			tried[offer.Number] = true
		}
	}
	return retries
}

// TroubleMet counts, by kind, how often a message of topic was turned away or kept
// waiting before the trouble ended.
func (h *History) TroubleMet(topic string) map[Trouble]int {
	met := map[Trouble]int{}
	count := func(number int, at Instant) {
		if trouble := h.TroubleOf(number); trouble != "" && h.Messages[number].Topic == topic && h.troubledAt(at) {
			met[trouble]++
		}
	}
	for _, flush := range h.Flushes {
		for _, offer := range flush.Offers {
			if !offer.Accepted && !flush.Failed {
				count(offer.Number, flush.Began)
			}
		}
	}
	for _, call := range h.Calls {
		count(call.Number, call.Began)
	}
	return met
}
