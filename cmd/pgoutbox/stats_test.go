package main_test

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
)

func idArg(id int64) string { return strconv.FormatInt(id, 10) }

type listedMessage struct {
	ID                         int64
	Topic, State, Key, Payload string
	Binary                     []byte `json:"payload_base64"`
	LastError                  string `json:"last_error"`
}

type listedMessages struct {
	Messages  []listedMessage
	NextAfter int64 `json:"next_after"`
}

func TestStatsAnswersWhatIsStuckAndWhoHoldsIt(t *testing.T) {
	s := newSite(t)
	s.run("stats").says("No topics.")
	s.run("stats", "--json").says(`"topics":[]`)

	s.must(s.client.SetExpiration(s.ctx, "orders", 36*time.Hour))
	s.must(s.client.AcquireTopic(s.ctx, "orders"))
	stuck := s.add("orders", "customer-7", "a", "b", "c")[0]
	s.fail("orders", errors.New("card declined"))
	s.add("mail", "", "1", "2", "3", "4")
	s.must(s.client.Pause(s.ctx, "mail"))

	host, err := os.Hostname()
	s.must(err)
	s.run("stats").says(
		"mail 4 ", "0 0 0 0 0 - 0 paused",
		"orders 0 - 0 1 2 0 0 1d12h 1 stuck for", fmt.Sprintf("; held by %s pid %d", host, os.Getpid()),
		fmt.Sprintf("orders customer-7 %d 1 ", stuck), "card declined")
	s.run("stats", "mail").omits("orders")

	type topic struct {
		Topic    string
		HeldBack int     `json:"held_back"`
		TTL      float64 `json:"ttl_seconds"`
		Holder   struct{ PID int }
		Stuck    []struct {
			Key string
			ID  int64 `json:"message_id"`
		} `json:"stuck_keys"`
	}
	got := fromJSON[struct{ Topics []topic }](s.run("stats", "orders", "--json")).Topics[0]
	if got.HeldBack != 2 || got.TTL != 36*3600 || got.Holder.PID != os.Getpid() || len(got.Stuck) != 1 || got.Stuck[0].ID != stuck {
		t.Errorf("got %+v", got)
	}
}

func TestStatsWatchOutlastsAFailedRefresh(t *testing.T) {
	s := newSite(t)
	s.add("orders", "", "1")
	watch := clitest.Start(t, s.env(), "stats", "--watch", "--interval=50ms", "--json")
	watch.WaitFor(`"ready":1,`)

	s.exec("ALTER TABLE {schema}.dead RENAME TO away")
	watch.WaitFor("Refresh failed")
	s.exec("ALTER TABLE {schema}.away RENAME TO dead")
	s.add("orders", "", "2")
	watch.WaitFor(`"ready":2,`)

	watch.Signal(syscall.SIGINT)
	result := watch.Wait()
	if result.Code != 0 {
		t.Errorf("status %d after an interrupt:\n%s", result.Code, result.Stderr)
	}
	for line := range strings.Lines(result.Stdout) {
		fromJSON[struct{ At time.Time }](printed{clitest.Result{Stdout: line}, t})
	}
}

func TestPeekPagesWithoutClaiming(t *testing.T) {
	s := newSite(t)
	s.run("peek", "orders").says("No messages.")
	ids := s.add("orders", "k", "first", "second")
	s.fail("orders", errors.New("card declined"))
	s.add("orders", "", "\x00\xff", strings.Repeat("long ", 20_000))
	s.addMessages("orders", pgoutbox.MessageOpts{Payload: []byte("later"), Delay: 49 * time.Hour})

	s.run("peek", "orders").says("retrying k", "first card declined", "held back k", "(binary, 2 bytes)", "lo…", "delayed", "in 2d00h")
	s.run("peek", "orders", "--key=k").says("second").omits("later")
	s.run("peek", "orders", "--full").says("00000000 00 ff", "100000 bytes (the first 16384")
	s.run("peek", "orders", "-n2").says("add --after " + idArg(ids[1])).omits("binary")

	got := fromJSON[listedMessages](s.run("peek", "orders", "-n3", "--after", idArg(ids[1]), "--json"))
	if len(got.Messages) != 3 || got.NextAfter != 0 || string(got.Messages[0].Binary) != "\x00\xff" || len(got.Messages[1].Payload) != 100_000 {
		t.Errorf("got %.20v", got)
	}
	s.delivers("orders", "\x00\xff", strings.Repeat("long ", 20_000))
}
