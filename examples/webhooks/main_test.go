package main

import (
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// The two in trouble recover only after the first half is printed. So if they held the others
// up, the slow one's request would have to time out first, and that would show as a lost attempt.
const story = `while initech is slow and hooli is throttled:
  initech received [], and has 1 request unanswered; 3 events wait, 0 attempts lost
  hooli   received []; 3 events wait, 0 attempts lost
  acme    received [placed paid shipped]
  globex  received [placed paid shipped]
once they have recovered:
  initech received [placed paid shipped]
  hooli   received [placed paid shipped]
  acme    received [placed paid shipped]
  globex  received [placed paid shipped]
`

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestHealthyCustomersDoNotWaitForTheOthers(t *testing.T) {
	env := []string{"DATABASE_URL=" + pgtest.Database(t)}
	if got := clitest.StartProgram(t, clitest.Build(t, "examples/webhooks"), "", env).Wait(); got != (clitest.Result{Stdout: story}) {
		t.Fatalf("got %+v", got)
	}
}
