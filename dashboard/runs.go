package dashboard

import (
	"errors"
	"maps"
	"sync"
	"time"
)

// rememberFor is how long after an action a repeat of its request is still recognized.
const rememberFor = time.Minute

// runs makes a request that is sent twice act once. After a double click the browser shows
// only the second answer. Were both carried out, they would share the work, and that answer would
// tell of a part of it, or of none. So the second waits for the first, and reports its outcome.
//
// The zero value is ready to use.
type runs struct {
	mu        sync.Mutex
	byRequest map[string]*run
}

type run struct {
	topic string
	// result may be read once finished is closed.
	result   outcome
	finished chan struct{}
	// forgetAt is zero while it runs. runs.mu guards it.
	forgetAt time.Time
}

// once calls do, unless an equal request is under way. A request that is marked as coming from one
// showing of a page is also recognized for a while afterwards. A script's equal requests are
// not: it means each of them.
func (rs *runs) once(request, topic string, marked bool, do func() outcome) outcome {
	r, first := rs.join(request, topic)
	if !first {
		<-r.finished
		repeat := r.result
		repeat.repeated = true
		return repeat
	}
	defer func() {
		rs.mu.Lock()
		defer rs.mu.Unlock()
		if r.forgetAt = time.Now().Add(rememberFor); !marked || r.result.err != nil {
			delete(rs.byRequest, request)
		}
		close(r.finished)
	}()
	r.result = do()
	return r.result
}

// join returns the run of a request, and whether it is new.
func (rs *runs) join(request, topic string) (r *run, first bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	now := time.Now()
	if r = rs.byRequest[request]; r != nil && (r.forgetAt.IsZero() || now.Before(r.forgetAt)) {
		return r, false
	}
	// Another action on the topic may undo an earlier one, which can then be meant again: pause, resume, pause.
	maps.DeleteFunc(rs.byRequest, func(_ string, earlier *run) bool {
		return !earlier.forgetAt.IsZero() && (now.After(earlier.forgetAt) || earlier.topic == topic)
	})
	if rs.byRequest == nil {
		rs.byRequest = map[string]*run{}
	}
	// The error stays only if the action panics.
	r = &run{topic: topic, result: outcome{err: errors.New("the action ended unexpectedly")}, finished: make(chan struct{})}
	rs.byRequest[request] = r
	return r, true
}
