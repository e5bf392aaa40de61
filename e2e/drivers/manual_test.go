package drivers_test

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
	"github.com/pgoutbox/pgoutbox/outboxtest"
)

func TestTheManualsSQLWorks(t *testing.T) {
	t.Parallel()
	pool := pgtest.PoolAt(t, pgtest.Database(t))
	outbox, err := pgoutbox.New(t.Context(), pool)
	must(t, err)
	t.Cleanup(func() { must(t, outbox.Close(context.Background())) })
	page, err := os.ReadFile(filepath.Join(clitest.Root(t), "docs", "drivers.md"))
	must(t, err)

	script := "CREATE TABLE orders (id int);"
	for _, block := range regexp.MustCompile("(?s)```sql\n(.*?)```").FindAllSubmatch(page, -1) {
		script += string(block[1])
	}
	_, err = pool.Exec(t.Context(), script+"INSERT INTO orders VALUES (2)")
	must(t, err)

	outbox.AddFlusher("orders", pgoutbox.NewNopFlusher())
	outboxtest.RequirePayloads(t, outboxtest.Drain(t, outbox, "orders"), `{"id":1}`, `{"id": 2}`)
}
