package main_test

import (
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestDoctorNamesTimeouts(t *testing.T) {
	t.Parallel()
	s := newSiteAt(t, pgtest.Database(t), "outbox")
	database := s.pool.Config().ConnConfig.Database
	s.doctor().finds("timeouts", "ok", "No timeout")

	s.exec("ALTER DATABASE " + database + " SET statement_timeout = 1900")
	s.exec("ALTER DATABASE " + database + " SET idle_session_timeout = '1h'")
	s.exec("ALTER ROLE postgres IN DATABASE " + database + " SET idle_in_transaction_session_timeout = '5min'")
	d := s.doctor("--database-url", s.url+"&lock_timeout=1500")
	d.finds("timeouts", "ok", "idle_session_timeout is 1h, set for the database")
	d.finds("timeouts", "ok", "idle_in_transaction_session_timeout is 5m, set for the role in this database")
	d.finds("timeouts", "ok", "lock_timeout is 1.5s, set in the URL")
	s.exec(d.finds("timeouts", "warning", "statement_timeout is 1.9s, set for the database").from("ALTER"))
	s.doctor().finds("timeouts", "ok", "statement_timeout is 30s")

	s.doctor("--database-url", s.url+"&options=-c%20statement_timeout%3D1900").finds("timeouts", "warning", "Raise it in the URL")
}

func TestDoctorBlamesTheTimeoutThatCancelsItsOwnCheck(t *testing.T) {
	s := newSite(t)
	_, err := s.begin().Exec(s.ctx, "LOCK "+s.schema+".dead")
	s.must(err)
	s.refuses("doctor", "--database-url", s.url+"&statement_timeout=300").says("could not run", "Fix: Raise statement_timeout")
}

func TestDoctorNamesTheEncodingThatAServiceWouldGet(t *testing.T) {
	s := newLatin1Site(t)
	d := s.doctor()
	d.finds("encoding", "warning", "client encoding LATIN1", "client_encoding=UTF8")
	d.finds("encoding", "ok", "The database's encoding is LATIN1", "refuses")
	if s.doctor("--database-url", s.url+"&client_encoding=UTF8").index("encoding", "warning") >= 0 {
		t.Error("the warning outlives its fix")
	}

	utf8 := newSiteAt(t, pgtest.Database(t), "outbox")
	utf8.doctor().finds("encoding", "ok", "UTF-8")
	utf8.doctor("--database-url", utf8.url+"&client_encoding=WIN1252").finds("encoding", "warning", "client encoding WIN1252")
	utf8.doctor("--database-url", utf8.url+"&client_encoding=auto").finds("encoding", "warning", "refuses the URL's client_encoding")
	utf8.exec("ALTER ROLE postgres IN DATABASE " + utf8.pool.Config().ConnConfig.Database + " SET client_encoding = 'LATIN9'")
	utf8.doctor().finds("encoding", "warning", "client encoding LATIN9")
}
