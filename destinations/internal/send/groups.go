package send

import (
	"context"
	"slices"
	"sync"
)

// ByTarget groups a round's parcels by their target.
func ByTarget(parcels []*Parcel) [][]*Parcel {
	return GroupBy(parcels, func(p *Parcel) string { return p.Target })
}

// GroupBy puts the parcels with equal keys together. Each group keeps its order.
func GroupBy[K comparable](parcels []*Parcel, keyOf func(*Parcel) K) [][]*Parcel {
	if len(parcels) == 0 {
		return nil
	}
	if first := keyOf(parcels[0]); !slices.ContainsFunc(parcels, func(p *Parcel) bool { return keyOf(p) != first }) {
		return [][]*Parcel{parcels}
	}
	var groups [][]*Parcel
	groupOf := map[K]int{}
	for _, p := range parcels {
		i, known := groupOf[keyOf(p)]
		if !known {
			i, groups = len(groups), append(groups, nil)
			groupOf[keyOf(p)] = i
		}
		groups[i] = append(groups[i], p)
	}
	return groups
}

// SideBySide calls send for all the groups at once, so that a slow target delays no
// other's answers. The error of a call settles what it left open of its own group,
// unless ctx has ended: the round then says why, and charges no message for it.
// A single group is the whole round, so its error is returned.
func SideBySide(ctx context.Context, groups [][]*Parcel, send func(group []*Parcel) error) error {
	if len(groups) == 1 {
		return send(groups[0])
	}
	var calls sync.WaitGroup
	for _, group := range groups {
		calls.Go(func() {
			if err := protect(func() error { return send(group) }); err != nil && ctx.Err() == nil {
				for _, p := range group {
					p.Settle(err)
				}
			}
		})
	}
	calls.Wait()
	return nil
}
