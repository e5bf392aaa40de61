package claim

import (
	"slices"
	"testing"
)

func TestDealIsEvenAndWastesNothing(t *testing.T) {
	for _, c := range []struct {
		total       int32
		wants, want []int32
	}{
		{10, []int32{100, 100}, []int32{5, 5}},
		{10, []int32{100, 1, 100, 1}, []int32{4, 1, 4, 1}},
		{10, []int32{2, 3}, []int32{2, 3}},
		{3, []int32{9, 9, 9}, []int32{1, 1, 1}},
		{2, []int32{9, 9, 9}, []int32{1, 1, 0}},
		{1<<31 - 1, []int32{1<<31 - 1, 1<<31 - 1}, []int32{1 << 30, 1<<30 - 1}},
	} {
		if got := deal(c.total, c.wants); !slices.Equal(got, c.want) {
			t.Errorf("deal(%d, %v) = %v, want %v", c.total, c.wants, got, c.want)
		}
	}
}
