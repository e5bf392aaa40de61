package dashboard_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/pgoutbox/pgoutbox"
)

func (s *site) search(typed string) page {
	s.Helper()
	return s.get("/search?q=" + url.QueryEscape(typed))
}

// addEverywhere puts a copy of one event in each state, each in the topic of that name, beside a bystander.
func (s *site) addEverywhere() uuid.UUID {
	msg := pgoutbox.MessageOpts{EventID: uuid.New(), Key: "customer-7", Headers: map[string]string{"tenant": "a=b"}, Payload: []byte("wanted")}
	other := pgoutbox.MessageOpts{Key: "customer-70", Headers: map[string]string{"tenant": "a"}, Payload: []byte("bystander")}
	s.AddMessages("pending", msg, other)
	s.Kill("dead", "Mailbox 100% full", s.AddMessages("dead", msg))
	s.Kill("dead", "Mailbox 1000 full", s.AddMessages("dead", other))
	s.AddMessages("archived", msg, other)
	s.Archive("archived")
	return msg.EventID
}

func TestSearchTakesTextAsPeoplePasteIt(t *testing.T) {
	s := newSite(t)
	id := s.addEverywhere().String()
	for _, typed := range []string{
		id, " " + strings.ToUpper(id) + "\n", "{" + id + "}", `"` + id + `",`, "urn:uuid:" + id, strings.ReplaceAll(id, "-", ""), id[:19] + " " + id[19:],
		"customer-7", " customer-7 ", `"customer-7"`, "tenant=a=b", " tenant = a=b ",
	} {
		s.search(typed).wantRows(3).wantText("Ready", "Dead", "Delivered").wantNoText("bystander")
	}
	s.search(" mailbox 100% ").wantRows(1).wantText("Error text")
	s.get("/search?q=" + id + "&topic=+dead+").wantRows(1)
	s.get("/search?q=" + id + "&state=pending").wantRows(1).wantText("Ready")
	s.get("/search?q="+id+"&topic=ordres").wantText("Nothing found", "may have been delivered", "was narrowed")
	s.search(" ").wantRows(0).wantText("Find a message")
}

func TestAKeyMayLookLikeAnythingElse(t *testing.T) {
	s := newSite(t)
	for _, key := range []string{uuid.NewString(), uuid.NewString()[:30], "a=b", " padded "} {
		s.Add("t", key, "x")
		s.search(key).wantRows(1).wantText("Key " + strings.TrimSpace(key))
	}
	s.AddDead("t", "a=b is wrong", "by its error")
	s.search("a=b").wantNoText("by its error").follow("./search?by=error").wantText("by its error")
}

func TestAMalformedEventIDIsSaidToBeOne(t *testing.T) {
	s := newSite(t)
	id := uuid.NewString()
	for _, query := range []string{"q=" + id[:35], "q=" + id + "0", "q=x" + id[1:], "q=" + id[:18], "q=42&by=event", "event=42", "by=event&q=" + uuid.Nil.String()} {
		s.send(http.MethodGet, "/search?"+query, "").wantStatus(http.StatusBadRequest).wantText("is not an event id")
	}
	s.search(id).wantText("Nothing found")
}

func TestALongSearchStopsAndGoesOn(t *testing.T) {
	s := newSite(t)
	s.addEverywhere()
	release := s.StallArchive()
	stopped := s.search("tenant=a=b").wantRows(2).wantText("The search is not finished", "having read 4 messages").wantNoText("Nothing found")
	release()
	stopped.click(`id="go-on"`).wantRows(1).wantText("Delivered").wantNoText("not finished")
}

func TestActionsOnASearchTakeAllThatMatchAndNoMore(t *testing.T) {
	s := newSite(t)
	for i := range 2 {
		s.AddManyDead(fmt.Sprint("gone", i), 20)
		s.AddDead(fmt.Sprint("gone", i), "timed out", "x")
	}
	s.search("410 gone").wantRows(25).confirm("redrive-all", "Redrive 40 dead letters?").wantText("Redrove 40 messages.")
	s.get("/search?q=timed&topic=gone0").confirm("delete-all-dead", "Delete 1 dead letter?").wantText("Deleted 1 message.")
	s.wantCounts("gone0", 20, 0)
	s.wantCounts("gone1", 20, 1)
}

func TestArchivedMessagesAreOpenedAndReplayed(t *testing.T) {
	s := newSite(t)
	s.AddArchived("t", "k", "first", "second")
	s.AddArchived("t", "other", "third")
	s.search("k").confirm("replay", "Replay 2 archived messages?").wantText("Replayed 2 messages.").wantRows(4)

	opened := s.get("/topic?topic=t").follow("./archive?").wantRows(3).follow("./archived?").wantText("third", "Delivered")
	if file := opened.follow("./archived?download"); file.body != "third" {
		t.Errorf("downloaded %q", file.body)
	}
	opened.confirm("replay", "Replay 1 archived message?").wantText("Replayed 1 message.").follow("./search?").wantRows(2)
	s.wantCounts("t", 3, 0)
}

func TestEraseSaysWhatItCovers(t *testing.T) {
	s := newSite(t)
	s.addEverywhere()
	s.search("mailbox").wantNoText("Erase")
	s.get("/search?q=customer-7&topic=pending").confirm("erase", "in this topic").wantText("Erased 1 message.")

	// It goes by the key, whichever state the list was narrowed to.
	asked := s.get("/search?q=customer-7&state=dead").press("erase", "")
	asked.wantText("Erase 2 messages?", "in every topic: pending, dead and archived", "backups", "customer-7").press("erase", "").wantText("Erased 2 messages.")
	s.search("customer-7").wantText("Nothing found")
	s.search("customer-70").wantRows(3)
	if log := s.log.String(); !strings.Contains(log, `"messages":2`) || strings.Contains(log, "customer-7") {
		t.Errorf("logged:\n%s", log)
	}
}
