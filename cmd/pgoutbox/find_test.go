package main_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

const soughtEvent = "0198c5a2-7b3e-7c41-9d2a-5e8f1b6c3a70"

func sought(payload string) pgoutbox.MessageOpts {
	return pgoutbox.MessageOpts{
		Payload: []byte(payload), EventID: uuid.MustParse(soughtEvent), Key: "order-17", Headers: map[string]string{"customer": "a=b,c"},
	}
}

// newScatteredSite has the sought event archived in orders, retrying in mail and dead in audit, each beside another message.
func newScatteredSite(t *testing.T) *site {
	s := newSite(t, pgoutbox.WithTopicArchive("orders", time.Hour))
	s.addMessages("orders", sought("shipped"))
	s.add("orders", "order-17", "paid")
	s.delivers("orders", "shipped", "paid")
	s.addMessages("mail", sought("mailed"))
	s.fail("mail", errors.New("SMTP \x1b[2J timeout"))
	s.add("mail", "order-17", "next")
	s.addMessages("audit", sought("audited"))
	s.fail("audit", pgoutbox.Permanent(errors.New("bad JSON")))
	s.addDead("audit", "", "unrelated")
	return s
}

func TestFindSaysWhereAnEventIs(t *testing.T) {
	s := newScatteredSite(t)
	s.run("find", " "+strings.ToUpper(soughtEvent)+"\n").
		says("mail retrying due in", "audit dead died", "bad JSON", "orders archived delivered").omits("paid", "next", "unrelated")
	s.run("find", "--header", "customer=a=b,c", "--state=Pending").says("mailed").omits("audited", "shipped")
	s.run("find", "--key=order-17", "--state=held-back,archived").says("next", "paid").omits("mailed")
	s.run("find", "--error=smtp", "--full").says("Event ID " + soughtEvent).omits("audited")
	s.run("find", soughtEvent, "--topic=orders", "--full").says("Delivered").omits("mailed")
	s.run("find", uuid.NewString()).says("Nothing found", "has no archive", "expired", "rolled back")

	type page struct {
		Messages  []listedMessage
		NextAfter string `json:"next_after"`
	}
	first := fromJSON[page](s.run("find", soughtEvent, "-n2", "--json"))
	rest := fromJSON[page](s.run("find", soughtEvent, "-n2", "--json", "--after", first.NextAfter))
	if len(first.Messages) != 2 || len(rest.Messages) != 1 || rest.Messages[0].Payload != "shipped" || rest.NextAfter != "" {
		t.Errorf("got %+v, and then %+v", first, rest)
	}
}

func TestArchiveIsListedAndReplayedByKeyOrEvent(t *testing.T) {
	s := newScatteredSite(t)
	s.run("archive", "orders", "-n1").says("paid", "add --after").omits("shipped")
	s.run("archive", "orders", "--event-id", soughtEvent).says("shipped").omits("paid")
	s.run("archive", "mail").says("No archived messages")

	s.run("replay", "orders", "--event-id", soughtEvent, "--yes").says("Replayed 1 ")
	s.delivers("orders", "shipped")
	s.run("replay", "orders", "--key=order-18").says("Nothing to do")
}

func TestDeadLettersArePickedByContent(t *testing.T) {
	s := newScatteredSite(t)
	s.run("dead", "list", "--newest", "-n1").says("unrelated").omits("audited")
	s.run("dead", "list", "--header=customer=a=b,c").says("audited").omits("unrelated")
	s.run("dead", "delete", "audit", "--error=REFUSED", "--yes").says("Deleted 1 ")
	s.run("dead", "redrive", "--event-id", soughtEvent, "--yes").says("Redrove 1 ")
	s.delivers("audit", "audited")
}

func TestEraseAsksAndThenLeavesNothingToFindOrReplay(t *testing.T) {
	s := newScatteredSite(t)
	s.answer("n\n", 1, "erase", soughtEvent).says("Erase 3 messages of any topic?", "nothing was changed")
	s.answer("y\n", 0, "erase", soughtEvent).says("Erased 3 messages")
	s.run("find", soughtEvent).says("Nothing found")
	s.delivers("mail", "next")
	s.run("replay", "orders", "--yes")
	s.delivers("orders", "paid")
	s.run("erase", "--topic=orders", "--state=all", "--yes").says(`Erased 2 messages of topic "orders"`)

	once := pgoutbox.MessageOpts{Payload: []byte("once"), DedupKey: "customer-42/welcome"}
	s.addMessages("welcome", once)
	s.run("erase", "--dedup-prefix=customer-42/", "--yes").says("Erased 1 dedup key")
	s.addMessages("welcome", once)
	s.delivers("welcome", "once", "once")
}

func TestSearchesNameWhatIsWrong(t *testing.T) {
	s := newSite(t)
	for want, args := range map[string][]string{
		"say what to find":                     {"find"},
		`"0198c5a2-7b" is not an event id`:     {"find", "0198c5a2-7b"},
		`for a message's id`:                   {"find", "17"},
		`"x" is not an event id`:               {"replay", "orders", "--event-id=x"},
		"all zeros":                            {"erase", uuid.Nil.String(), "--topic=orders", "--state=all"},
		`"x" is not a message id`:              {"dead", "redrive", "--id=1,x"},
		"is an event id, and not a message id": {"dead", "show", soughtEvent},
		"--id is empty":                        {"dead", "delete", "orders", "--id="},
		"--error is empty":                     {"dead", "delete", "orders", "--error= "},
		"--topic is empty":                     {"erase", "--key=k", "--topic="},
		"--state is empty":                     {"erase", "--key=k", "--state="},
		"want NAME=VALUE":                      {"find", "--header=customer"},
		`want NAME=VALUE, not "customer= "`:    {"erase", "--header=customer= "},
		"only once":                            {"erase", "--key=a", "--key=b"},
		"or with --event-id, not both":         {"erase", soughtEvent, "--event-id", soughtEvent},
		`"gone" is not one of`:                 {"find", "--state=gone"},
		`"17" is not a cursor`:                 {"archive", "orders", "--after=17"},
		"say what to erase":                    {"erase", "--topic=orders"},
		"a command of its own":                 {"erase", "--key=k", "--dedup-key=k"},
	} {
		s.refuses(args...).says(want)
	}
}

func TestMissingIndexesAreReportedAndBuilt(t *testing.T) {
	t.Parallel()
	s := newSiteAt(t, pgtest.Database(t), "Outbox") // A build waits for every transaction in its database.
	spoil := func() {
		s.exec(`DROP INDEX "Outbox".dead_by_key; UPDATE pg_index SET indisvalid = false WHERE indexrelid = '"Outbox".archive_by_event'::regclass`)
	}
	execEach := func(script string) {
		for statement := range strings.SplitSeq(script, ";") {
			s.exec(statement)
		}
	}
	spoil()
	execEach(s.doctor().finds("schema", "warning", "archive_by_event is invalid", "dead_by_key is missing").from("DROP INDEX"))
	s.doctor().finds("schema", "ok")

	spoil()
	s.run("migrate").says("building the index archive_by_event", "building the index dead_by_key", "up to date")
	s.exec(`DROP INDEX "Outbox".archive_by_key`)
	execEach(s.run("migrate", "sql", "--indexes").Stdout)
	s.run("migrate").omits("building")
}

func TestSearchesReadFlagsAsPeopleTypeThem(t *testing.T) {
	s := newScatteredSite(t)
	s.run("find", "--event-id", soughtEvent).says("mailed")
	s.run("erase", "--header", "customer = a=b,c ", "--yes").says("Erased 3")
}
