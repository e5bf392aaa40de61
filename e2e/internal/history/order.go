package history

import "slices"

func (c *checker) checkOrder() {
	early := map[int]bool{}
	c.checkSequence("at the destination", c.arrivals(), early)

	var written []int
	for _, entry := range c.Ledger {
		written = append(written, entry.Numbers...)
	}
	c.checkSequence("in the ledger", written, early)
}

// arrivals lists messages by first delivery, since a duplicate may come at any
// time. A dead letter holds its key until its last attempt, so that counts instead.
func (c *checker) arrivals() []int {
	lastAttempt := map[int]int{}
	for _, flush := range c.Flushes {
		for _, offer := range flush.Offers {
			if c.Dead[offer.Number] {
				lastAttempt[offer.Number] = max(lastAttempt[offer.Number], offer.Attempts)
			}
		}
	}
	var order []int
	seen := make([]bool, len(c.Messages))
	for _, flush := range c.Flushes {
		for _, offer := range flush.Offers {
			number := offer.Number
			if !c.known(number) || seen[number] {
				continue
			}
			if offer.Accepted || c.Dead[number] && !c.wasDelivered(number) && offer.Attempts == lastAttempt[number] && c.leads(offer, flush) {
				seen[number] = true
				order = append(order, number)
			}
		}
	}
	return order
}

func (c *checker) wasDelivered(number int) bool { return len(c.deliveries[number]) > 0 }

// leads reports whether the destination tried offer, rather than passing over
// it because an earlier message of its key had failed, in whichever topic.
func (c *checker) leads(offer Offer, flush Flush) bool {
	own, _ := c.laneOf(offer.Number)
	for _, earlier := range flush.Offers {
		if earlier.Number == offer.Number {
			break
		}
		if !earlier.Accepted && c.known(earlier.Number) {
			if other, _ := c.laneOf(earlier.Number); other.key == own.key {
				return false
			}
		}
	}
	return true
}

type lane struct{ topic, key string }

func (c *checker) laneOf(number int) (_ lane, ordered bool) {
	msg := c.Messages[number]
	key, ordered := c.Topics[msg.Topic].OrderKey(msg.Key)
	return lane{msg.Topic, key}, ordered
}

// checkSequence walks backwards, so that each message is compared with two of
// those behind it: its lane's first to commit, and its transaction's first.
func (c *checker) checkSequence(where string, sequence []int, early map[int]bool) {
	type txLane struct {
		lane
		tx int
	}
	firstCommitted := map[lane]int{}
	firstOfTx := map[txLane]int{}
	overtook := func(number, overtaken int) {
		if !early[number] {
			early[number] = true
			c.found(OutOfOrder, "%s, %s came before %s", where, c.describe(number), c.describe(overtaken))
		}
	}
	for _, number := range slices.Backward(sequence) {
		if !c.known(number) {
			continue
		}
		in, ordered := c.laneOf(number)
		if !ordered {
			continue
		}
		first, ok := firstCommitted[in]
		if ok && c.committedBy(first) < c.txOf(number).Began {
			overtook(number, first)
		}
		if !ok || c.committedBy(number) < c.committedBy(first) {
			firstCommitted[in] = number
		}

		own := txLane{in, c.Messages[number].Tx}
		if first, ok := firstOfTx[own]; ok && first < number {
			overtook(number, first)
		} else {
			firstOfTx[own] = number
		}
	}
}

// committedBy is never for an unknown outcome: that COMMIT can land at any later time.
func (c *checker) committedBy(number int) Instant {
	if tx := c.txOf(number); tx.Outcome == Committed {
		return tx.Ended
	}
	return never
}
