// Package lane says where in a topic a message is stored.
//
// A topic is divided into lanes, and each lane is a queue in order of id. A
// message with no key goes to the lane of its priority, and a message with a key
// to the lane that the key hashes to.
//
// A lane whose order must be kept is a slot: one claim at a time may take from
// it. The key lanes are always slots. On an exclusive topic, so is lane 0.
//
// Invariant: lanes are part of the stored format. The SQL function add_message
// and clients of every version compute the same ones, so [Of] never changes.
// The package has no state and no locks.
package lane

import "crypto/sha256"

const (
	// Priorities is the number of lanes for messages with no key. They come first.
	Priorities = 4
	// KeyLanes is the number of lanes that keys hash to.
	KeyLanes = 32
	// Count is the number of lanes in a topic.
	Count = Priorities + KeyLanes
)

// Of returns the lane of a message.
func Of(key string, priority int) int16 {
	if key == "" {
		return int16(priority)
	}
	return Priorities + int16(sha256.Sum256([]byte(key))[0]%KeyLanes)
}

// Priority returns the priority of the messages in a lane.
func Priority(lane int16) int {
	if lane >= Priorities {
		return 0
	}
	return int(lane)
}

// IsSlot reports whether a lane's messages must be delivered in order.
func IsSlot(lane int16, exclusive bool) bool {
	return lane >= Priorities || lane == 0 && exclusive
}

// Slots returns a new list of a topic's slots, lowest first.
func Slots(exclusive bool) []int16 {
	slots := make([]int16, 0, Count)
	for l := range int16(Count) {
		if IsSlot(l, exclusive) {
			slots = append(slots, l)
		}
	}
	return slots
}
