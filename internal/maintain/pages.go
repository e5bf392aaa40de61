package maintain

import (
	"context"
	"time"
)

const (
	// pageSize is how many rows one statement removes, so that its locks are brief.
	pageSize = 1000
	// pagesPerRound keeps one backlog from holding up the rest of a round.
	pagesPerRound  = 100
	statementLimit = time.Minute
)

// inPages calls page until it has no more, or has had its share of the round. A
// page that runs out of time, as one of very large messages may, is tried again at half the size.
func inPages(ctx context.Context, page func(ctx context.Context, size int32) (more bool, err error)) (more bool, err error) {
	size := int32(pageSize)
	for range pagesPerRound {
		limited, cancel := context.WithTimeout(ctx, statementLimit)
		more, err = page(limited, size)
		timedOut := err != nil && limited.Err() != nil
		cancel()
		if timedOut && size > 1 && ctx.Err() == nil {
			size /= 2
		} else if err != nil || !more {
			return false, err
		}
	}
	return true, nil
}
