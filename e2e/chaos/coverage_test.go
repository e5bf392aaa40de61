package chaos

import "testing"

// checkCoverage fails a run that passed only because it never met what it is meant to test.
func (r result) checkCoverage(t *testing.T) {
	t.Helper()
	for name, topic := range topics {
		met := r.history.TroubleMet(name)
		for _, trouble := range topic.Troubled {
			if met[trouble] == 0 {
				t.Errorf("no %s key of topic %s was tried", trouble, name)
			}
		}
	}
	for _, pattern := range batchPatterns {
		if r.history.Mixed(pattern) == 0 {
			t.Errorf("no batch of the pattern %s mixed topics", pattern)
		}
	}
	for what, count := range map[string]int{
		"no healthy message arrived beside the troubled keys": r.report.BesideTrouble,
		"no call was detached under a pattern":                r.history.DetachedUnderPatterns(),
		"no message was sent with its COMMIT":                 r.committedBy(true),
		"no message was added on the pool's transaction":      r.committedBy(false),
		"no call was detached":                                r.history.Detached(),
		"no detached call was struck by a kill":               r.callsStruck(killCaller),
		"no detached call was struck by a freeze":             r.callsStruck(freezeCaller),
	} {
		if count == 0 {
			t.Error(what)
		}
	}
}
