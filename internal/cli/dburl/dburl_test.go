package dburl_test

import (
	"strings"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/cli/dburl"
)

func TestParse(t *testing.T) {
	for _, connString := range []string{
		"postgres://app:p%40ss%2F@db/shop",
		" postgresql://db/shop?user=app&password=p%40ss/\r\n",
		"host=db dbname=shop user=app password=p@ss/",
	} {
		cfg, err := dburl.Parse(connString)
		if err != nil {
			t.Fatalf("%q: %v", connString, err)
		}
		if c := cfg.ConnConfig; c.Host != "db" || c.Database != "shop" || c.User != "app" || c.Password != "p@ss/" {
			t.Errorf("%q: read as %s:%s at %s/%s", connString, c.User, c.Password, c.Host, c.Database)
		}
	}
}

func TestParseKeepsWhatTheUserSet(t *testing.T) {
	cfg, err := dburl.Parse("postgres://db/shop?connect_timeout=3&application_name=mine")
	if err != nil {
		t.Fatal(err)
	}
	if c := cfg.ConnConfig; c.ConnectTimeout != 3*time.Second || c.RuntimeParams["application_name"] != "mine" {
		t.Errorf("timeout %v, parameters %v", c.ConnectTimeout, c.RuntimeParams)
	}
}

func TestErrorsNameTheCauseAndNoPassword(t *testing.T) {
	for connString, want := range map[string]string{
		"postgres://app:hunter2@db:port/shop":            "invalid port",
		"postgres://app:hunter2@db/shop?sslmode=perhaps": "sslmode is invalid",
		"postgres://app:hunter2@db/?pool_max_conns=x":    "pool_max_conns",
		"postgres://app:p@hunter2@db/shop":               "percent-encode",
		"postgres://app:123/hunter2@db/shop":             "percent-encode",
		"postgres://app:p@x?hunter2=@db/shop":            "percent-encode",
		"postgres://app:%zzhunter2@db/shop":              "percent-encode",
		"postgres://db/shop?password=a&hunter2":          "percent-encode",
		"host=db password=two hunter2 user=app":          "want postgres://",
		"mysql://app:hunter2@db/shop":                    "want postgres://",
		"app:hunter2@db/shop?sslmode=disable":            "want postgres://",
		"postgres:/app:hunter2@db/shop?sslmode=disable":  "want postgres://",
		`hostaddr=127.0.0.1 password=hunter2\`:           "hostaddr: give the server",
		"hunter2":                                        "want postgres://",
	} {
		_, err := dburl.Parse(connString)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q and no password", connString, err, want)
		}
	}
}
