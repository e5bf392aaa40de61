package environment

import (
	"testing"
	"time"
)

// BenchmarkRecovery measures how long delivery stops in the situations whose tests only check that it
// resumes. Run it on a quiet machine: go test ./environment -run '^$' -bench Recovery -benchtime 5x
func BenchmarkRecovery(b *testing.B) {
	for _, situation := range []struct {
		name string
		play func(testing.TB) time.Duration
	}{
		{"holder killed", killHolder},
		{"holder frozen, lease of 2s", freezeHolder},
		{"listener silent", silenceListener},
		{"connections read-only", demotePrimary},
	} {
		b.Run(situation.name, func(b *testing.B) {
			var total, worst time.Duration
			for b.Loop() {
				took := situation.play(b)
				total, worst = total+took, max(worst, took)
			}
			b.ReportMetric(0, "ns/op") // It would include the setup.
			b.ReportMetric(total.Seconds()/float64(b.N), "mean-s")
			b.ReportMetric(worst.Seconds(), "worst-s")
		})
	}
}
