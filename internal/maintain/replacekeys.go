package maintain

import (
	"context"
	"math/rand/v2"
)

// Nothing marks a replace key when its message is delivered or deleted, so that messages without one
// pay nothing. The sweep must look each key's message up, and there may be millions that wait for
// months. So a round checks only a stretch of the table, and the next goes on from there. A stretch
// that had a page's worth to remove is followed by another at once, like any sweep's full page.
const (
	// blocksPerStatement hold about 1,000 keys, and blocksPerStretch about 20,000.
	blocksPerStatement = 16
	blocksPerStretch   = 320
)

// sweepReplaceKeys checks one stretch, or less if it has removed size keys by then.
func (m *Maintainer) sweepReplaceKeys(ctx context.Context, size int32) (removed int64, err error) {
	blocks, err := m.DB.ReplaceKeyBlocks(ctx)
	if err != nil || blocks == 0 {
		return 0, err
	}
	if m.keysBlock == 0 { // Otherwise clients that never live long would all check the same stretch.
		m.keysBlock = rand.Int64N(blocks)
	}
	for left := min(blocks, blocksPerStretch); left > 0 && removed < int64(size); {
		if m.keysBlock >= blocks {
			m.keysBlock = 0
		}
		from, to := m.keysBlock, min(m.keysBlock+blocksPerStatement, blocks)
		n, err := m.DB.SweepReplaceKeys(ctx, from, to)
		if err != nil {
			return removed, err
		}
		removed, left, m.keysBlock = removed+n, left-(to-from), to
	}
	return removed, nil
}
