package main_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// pathLog is a receiver that notes each request as "PATH PAYLOAD". It answers a payload
// that starts with "slow" only once release is called.
type pathLog struct {
	t       *testing.T
	url     string
	release func()

	mu   sync.Mutex
	seen []string
}

func newPathLog(t *testing.T) *pathLog {
	t.Helper()
	released := make(chan struct{})
	l := &pathLog{t: t, release: sync.OnceFunc(func() { close(released) })}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		l.mu.Lock()
		l.seen = append(l.seen, r.RequestURI+" "+string(body))
		l.mu.Unlock()
		if strings.HasPrefix(string(body), "slow") {
			<-released
		}
	}))
	t.Cleanup(server.Close)
	t.Cleanup(l.release)
	l.url = server.URL
	return l
}

// want waits for as many requests as it is given, and compares them in any order.
func (l *pathLog) want(requests ...string) {
	l.t.Helper()
	var got []string
	pgtest.Eventually(l.t, fmt.Sprintf("the requests %q", requests), func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		got = slices.Sorted(slices.Values(l.seen))
		return len(got) >= len(requests)
	})
	if slices.Sort(requests); !slices.Equal(got, requests) {
		l.t.Fatalf("got the requests %q, want %q", got, requests)
	}
}

// relayFrom starts a relay on the producer's outbox. In its config, ${HOOK} is the receiver.
func (p *producer) relayFrom(hook *pathLog, config string, args ...string) *clitest.Relay {
	p.t.Helper()
	return clitest.NewRelay(p.t).Start(config, []string{"DATABASE_URL=" + p.url, "HOOK=" + hook.url}, append(args, "--schema", p.schema)...)
}

func (p *producer) waitUntilEmpty(topic string) {
	p.t.Helper()
	pgtest.Eventually(p.t, topic+" to be empty", func() bool {
		n, err := p.CountPending(p.t.Context(), topic)
		return err == nil && n == 0
	})
}

// servedAt returns the address in the relay's log line that starts with text.
func servedAt(relay *clitest.Relay, text string) string {
	relay.WaitFor(text)
	return regexp.MustCompile(text + `.* url=(\S+)`).FindStringSubmatch(relay.Stderr())[1]
}

func (p *producer) addMessage(topic string, msg pgoutbox.MessageOpts) {
	p.t.Helper()
	tx, err := p.Begin(p.t.Context())
	if err == nil {
		err = p.AddMessages(p.t.Context(), tx, topic, []pgoutbox.MessageOpts{msg})
	}
	if err == nil {
		err = tx.Commit(p.t.Context())
	}
	if err != nil {
		p.t.Fatal(err)
	}
}
