package integration

import (
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

// tenantRole makes a role that has no right to the outbox's schema. Its own schema has the
// table effects, whose deferred trigger notes in at_commit who ran it.
func (f *fixture) tenantRole(name string) string {
	role := f.schema + "_" + name
	f.exec("CREATE ROLE " + role)
	f.t.Cleanup(func() { f.exec("DROP OWNED BY " + role + " CASCADE; DROP ROLE " + role) })
	f.exec(strings.ReplaceAll(`CREATE SCHEMA {role} AUTHORIZATION {role}; CREATE TABLE {role}.effects (); CREATE TABLE {role}.at_commit (who text);
		GRANT ALL ON ALL TABLES IN SCHEMA {role} TO {role};
		CREATE FUNCTION {role}.note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO {role}.at_commit SELECT current_user; RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER note AFTER INSERT ON {role}.effects INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION {role}.note()`, "{role}", role))
	return role
}

// The flusher takes one message at a time, so a batch is split into several flushes of one transaction.
func TestFlusherMaySwitchRole(t *testing.T) {
	for _, batch := range []string{"a", "bad a", "a bad", "a b", "a bad b"} {
		t.Run(batch, func(t *testing.T) {
			long.Cases(t, "a")
			f := setup(t, pgoutbox.WithTopicArchive(topic, never), pgoutbox.WithRetry(retryLater))
			roles := map[string]string{}
			for _, name := range strings.Fields(batch) {
				roles[name] = f.tenantRole(name)
			}
			f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
				role := roles[string(msgs[0].Payload)]
				_, err := ctx.Tx().Exec(ctx, "SET LOCAL ROLE "+role+"; INSERT INTO "+role+".effects DEFAULT VALUES")
				if len(msgs) > 1 || holds(msgs, "bad") {
					return errBoom
				}
				return err
			})

			f.add(topic, plain(strings.Fields(batch)...)...)
			delivered, _ := f.ProcessMessages(f.ctx, topic)
			want := strings.Fields(strings.ReplaceAll(batch, "bad", ""))
			sequence(t, "deliveries", payloads(delivered), want...)
			equal(t, "archived", f.rows("archive"), len(want))
			for _, name := range want {
				sequence(t, "who ran the deferred trigger", column[string](f, "SELECT who FROM "+roles[name]+".at_commit"), roles[name])
			}
		})
	}
}

func TestFlusherCannotLeaveTheClientInAnotherRole(t *testing.T) {
	for _, statements := range []string{"SET ROLE {role}", "RESET ALL", "SET LOCAL ROLE {role}; RESET ALL"} {
		t.Run(statements, func(t *testing.T) {
			long.Cases(t, "RESET ALL")
			f := withoutClient(t, poolSize(1)).start(pgoutbox.WithMaintenance(false), pgoutbox.WithTopicArchive(topic, never))
			sql := strings.ReplaceAll(statements, "{role}", f.tenantRole("a"))
			f.onFlush(topic, func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
				_, err := ctx.Tx().Exec(ctx, sql)
				return err
			})
			f.add(topic, plain("a")...)
			sequence(t, "deliveries", f.process(topic), "a")
			equal(t, "the pooled connection's role", scalar[string](f, "SELECT current_setting('role')"), "none")
		})
	}
}
