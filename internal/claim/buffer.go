package claim

import (
	"bytes"
	"sync"
)

// buffer keeps the bytes of many rows in a few allocations. Its chunks start
// small and grow, so that a batch of one message costs little.
type buffer struct{ chunk []byte }

const (
	largestChunk = 1 << 20
	// largestShared is the most that one value may take of a chunk. A larger one
	// gets an allocation of its own, so the unused end of a chunk stays small.
	largestShared = largestChunk / 32
)

// keep returns a copy of data.
func (b *buffer) keep(data []byte) []byte {
	switch {
	case len(data) == 0:
		return nil
	case len(data) > largestShared:
		return bytes.Clone(data)
	case len(data) > cap(b.chunk)-len(b.chunk):
		b.chunk = make([]byte, 0, max(len(data), min(4*cap(b.chunk), largestChunk)))
	}
	start := len(b.chunk)
	b.chunk = append(b.chunk, data...)
	return b.chunk[start:len(b.chunk):len(b.chunk)]
}

// spare is the memory of a finished claim, emptied for another to fill. A consumer that
// drains a backlog would otherwise spend much of its time collecting garbage.
type spare struct {
	rows  []Row
	chunk []byte
}

var spares sync.Pool // of *spare

// reuseMemory gives a claim that has no rows yet the memory of an earlier one, if there is any.
func (c *Claim) reuseMemory() {
	if c.Rows != nil || c.buffer.chunk != nil {
		return
	}
	if s, ok := spares.Get().(*spare); ok {
		c.Rows, c.buffer.chunk = s.rows, s.chunk
	}
}

// Recycle lets a later claim overwrite the rows of this one, which must be closed. Whoever
// still needs a row must have copied it, with its payload and headers. Calling it is optional.
func (c *Claim) Recycle() {
	if c.buffer.chunk == nil {
		return // Its rows, if it has any, were read by some other claim or are all large.
	}
	clear(c.Rows)
	spares.Put(&spare{rows: c.Rows[:0], chunk: c.buffer.chunk[:0]})
	c.Rows, c.parked, c.buffer = nil, nil, buffer{}
}
