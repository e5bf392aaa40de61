package main_test

import (
	"net/url"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// newLatin1Site installs an outbox in a LATIN1 database. The site's own client
// speaks UTF-8, and the URL that the command gets names no encoding.
func newLatin1Site(t *testing.T) *site {
	t.Helper()
	shared := newSite(t)
	shared.exec("CREATE DATABASE {schema}_latin1 TEMPLATE template0 ENCODING 'LATIN1'")
	u, err := url.Parse(shared.url)
	shared.must(err)
	u.Path = "/" + shared.schema + "_latin1"
	s := newSiteAt(t, u.String()+"&client_encoding=UTF8", "outbox")
	s.url = u.String()
	return s
}

func TestTheCommandSpeaksUTF8ToALatin1Database(t *testing.T) {
	s := newLatin1Site(t)
	s.add("aufträge", "müller", "first")
	s.run("stats").says("aufträge 1")
	s.run("peek", "aufträge", "--database-url", s.url+"&client_encoding=WIN1252").says("müller")
	s.run("peek", "aufträge", "--database-url", s.url+"&options=-c%20client_encoding%3DLATIN1").says("müller")
	s.run("peek", "aufträge", "--database-url", pgtest.PgBouncer(t, s.url)+"&default_query_exec_mode=exec").says("müller")
	s.exec("ALTER ROLE postgres IN DATABASE " + s.pool.Config().ConnConfig.Database + " SET client_encoding = 'SQL_ASCII'")

	relay := clitest.Start(t, append(s.env(), "PGCLIENTENCODING=LATIN1"), "relay", "--route", "aufträge=stdout", "--poll-interval", "1h")
	relay.WaitFor(`"key":"müller"`)
	s.exec("SELECT outbox.add_message('aufträge', 'after a wake-up')")
	relay.WaitFor("after a wake-up")
	terminate(t, relay)
}
