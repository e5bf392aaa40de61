package claim

import (
	"cmp"
	"slices"
)

// deal shares out total as evenly as it can. Nobody gets more than they want, and what one
// leaves goes to the others.
func deal(total int32, wants []int32) []int32 {
	leastFirst := make([]int, len(wants))
	for i := range leastFirst {
		leastFirst[i] = i
	}
	slices.SortStableFunc(leastFirst, func(a, b int) int { return cmp.Compare(wants[a], wants[b]) })
	shares := make([]int32, len(wants))
	for served, i := range leastFirst {
		shares[i] = min(wants[i], shareOf(total, 1, len(wants)-served))
		total -= shares[i]
	}
	return shares
}

// shareOf returns own parts in all of n, rounded up.
func shareOf(n int32, own, all int) int32 {
	return int32((int64(n)*int64(own) + int64(all) - 1) / int64(all))
}
