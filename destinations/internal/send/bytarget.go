package send

import (
	"slices"
	"sync"
)

// ByTarget groups a round's parcels by their target. Each group keeps its order.
func ByTarget(parcels []*Parcel) [][]*Parcel {
	if len(parcels) == 0 {
		return nil
	}
	if !slices.ContainsFunc(parcels, func(p *Parcel) bool { return p.Target != parcels[0].Target }) {
		return [][]*Parcel{parcels}
	}
	var groups [][]*Parcel
	groupOf := map[string]int{}
	for _, p := range parcels {
		i, known := groupOf[p.Target]
		if !known {
			i, groups = len(groups), append(groups, nil)
			groupOf[p.Target] = i
		}
		groups[i] = append(groups[i], p)
	}
	return groups
}

// SideBySide calls send for all the groups at once, so that a slow target delays no
// other's answers. The error of a call settles what it left open of its own group.
// A single group is the whole round, so its error is returned.
func SideBySide(groups [][]*Parcel, send func(group []*Parcel) error) error {
	if len(groups) == 1 {
		return send(groups[0])
	}
	var calls sync.WaitGroup
	for _, group := range groups {
		calls.Go(func() {
			if err := protect(func() error { return send(group) }); err != nil {
				for _, p := range group {
					p.Settle(err)
				}
			}
		})
	}
	calls.Wait()
	return nil
}
