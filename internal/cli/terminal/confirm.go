package terminal

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

// Confirm asks question on out, and returns nil only if the next line of in is y or yes.
func Confirm(ctx context.Context, in io.Reader, out io.Writer, question string) error {
	if _, err := fmt.Fprintf(out, "%s [y/N] ", humantext.Line(question)); err != nil {
		return err
	}
	// A read from a terminal cannot be cancelled, and Ctrl-C must still end the wait.
	answered := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(in).ReadString('\n')
		answered <- line
	}()

	var answer string
	select {
	case answer = <-answered:
	case <-ctx.Done():
	}
	if !Is(out) || !strings.HasSuffix(answer, "\n") {
		_, _ = fmt.Fprintln(out)
	}
	if answer == "" && ctx.Err() == nil {
		return errors.New("no answer, so nothing was changed; pass --yes to skip the question")
	}
	if word := strings.ToLower(strings.TrimSpace(answer)); word != "y" && word != "yes" {
		return errors.New("not confirmed, so nothing was changed")
	}
	return nil
}
