package integration

import (
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox"
)

func TestFanOutFuncCopiesToTheChosenTopicsAndABadChoiceFailsAlone(t *testing.T) {
	for name, source := range map[string][2]string{"topic": {"tenant.a", "tenant.a"}, "pattern": {"tenant.a", "tenant.b"}} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			to := func(payload, topics string) pgoutbox.MessageOpts {
				return pgoutbox.MessageOpts{Payload: []byte(payload), Key: "k", Headers: map[string]string{"to": topics}}
			}
			f.add(source[0], to("1", "eu us eu"), to("itself", "eu tenant.a"), to("2", "us"), to("nobody", ""))
			f.add(source[1], to("too long", strings.Repeat("x", 256)), to("3", "apac"))
			fanOut := f.FanOutFunc(func(m *pgoutbox.Message) []string { return strings.Fields(m.Headers["to"]) })
			if name == "topic" {
				f.AddFlusher("tenant.a", fanOut)
				f.subscribe("tenant.a")
			} else {
				f.subscribePattern(tenants, fanOut)
			}
			copies := map[string]*recorder{"eu": f.record("eu"), "us": f.record("us"), "apac": f.record("apac")}
			for name := range copies {
				f.subscribe(name)
			}
			f.waitDrained()

			sequence(t, "eu", copies["eu"].payloads(), "1")
			sequence(t, "us", copies["us"].payloads(), "1", "2")
			sequence(t, "apac", copies["apac"].payloads(), "3")
			sameSet(t, "dead letters", column[string](f, "SELECT convert_from(payload, 'UTF8') FROM {schema}.dead"), "itself", "too long")
		})
	}
}
