package config_test

import (
	"strings"
	"testing"
)

func TestWakeUpsComeFromTheKeyOrElseTheFlag(t *testing.T) {
	const databases = `
databases:
  - {name: plain, url: host=pooler}
  - {name: direct, url: host=pooler, password: hunter2, wake_ups: "postgres://relay@primary:5433/shop"}
  - {name: own, url: host=pooler, password: hunter2, wake_ups: host=primary password=other}
  - {name: hearing, url: host=pooler, wake_ups: on}
  - {name: deaf, url: host=pooler, wake_ups: false}
`
	for flag, plainIsOff := range map[string]bool{"": false, "on": false, "OFF": true} {
		src := sources(databases, "a=stdout")
		src.WakeUps = flag
		cfg := load(t, src)
		for i, wantOff := range []bool{plainIsOff, false, false, false, true} {
			if db := cfg.Databases[i]; db.WakeUps.Off != wantOff {
				t.Errorf("with the flag %q, database %s has %+v", flag, db.Name, db.WakeUps)
			}
		}
		if shared, own := cfg.Databases[1].WakeUps.Pool.ConnConfig.Password, cfg.Databases[2].WakeUps.Pool.ConnConfig.Password; shared != password || own != "other" {
			t.Errorf("the passwords are %q and %q", shared, own)
		}
		if text := cfg.String(); !strings.Contains(text, `  wake-ups from primary:5433, dbname "shop", user "relay"`) ||
			!strings.Contains(text, "  no wake-ups\nroute") || strings.Contains(text, password) {
			t.Errorf("described as:\n%s", text)
		}
	}
}

func TestWakeUpFaults(t *testing.T) {
	for _, c := range []struct{ file, flag, want string }{
		{flag: "hunter2", want: "--wake-ups: want on, off or a database URL"},
		{flag: "postgres://u:hunter2@h:x/d", want: "--wake-ups: want on, off or a database URL: invalid port"},
		{flag: "host=primary", file: "databases: {url: host=pooler}", want: `--wake-ups: relay.yaml lists the databases; give the URL as "wake_ups"`},
		{file: "databases: {url: host=pooler, wake_ups: never}", want: "relay.yaml:1: databases.wake_ups: want on, off or a database URL"},
	} {
		src := sources(c.file, "a=stdout")
		src.WakeUps = c.flag
		wantRefusal(t, src, c.want)
	}
}
