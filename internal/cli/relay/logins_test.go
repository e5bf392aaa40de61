package relay

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/cli/relay/config"
)

func TestEachConnectionGetsTheLatestLoginToTheSameServers(t *testing.T) {
	file := filepath.Join(t.TempDir(), "url")
	write := func(url string) {
		if err := os.WriteFile(file, []byte(url+"?sslmode=disable&load_balance_hosts=random"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("postgres://first:1@127.0.0.1:1,127.0.0.1:2/shop")
	cfg, err := config.Load(config.Sources{File: []byte("databases: {url: '${file:" + file + "}'}"), Routes: []string{"a=stdout"}, Schema: "outbox"})
	if err != nil {
		t.Fatal(err)
	}
	l := &logins{log: zerolog.Nop()}
	l.replace(cfg.Databases[0])
	pool := l.poolConfig(func(db config.Database) *pgxpool.Config { return db.Pool })

	for _, url := range []string{"postgres://second:2@127.0.0.1:1,127.0.0.1:2/shop", "postgres://third:3@127.0.0.1:1,127.0.0.1:2/other", "half a U"} {
		write(url)
		firstPorts := map[uint16]bool{}
		for range 64 {
			conn := pool.ConnConfig.Copy()
			if err := pool.BeforeConnect(t.Context(), conn); err != nil || conn.User != "second" || conn.Password != "2" || conn.Database != "shop" {
				t.Fatalf("with %s: %s:%s at %s, %v", url, conn.User, conn.Password, conn.Database, err)
			}
			firstPorts[conn.Port] = true
		}
		if len(firstPorts) != 2 {
			t.Errorf("with %s, the first host is always the same: %v", url, firstPorts)
		}
	}
}
