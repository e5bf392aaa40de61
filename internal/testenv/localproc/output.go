package localproc

import (
	"strings"
	"sync"
)

const (
	maxOutput = 16 << 20 // per stream; a long-running server must not fill our memory
	tailSize  = 4 << 10
)

// Stdout returns what the child has printed to standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns what the child has printed to standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Output returns Stdout followed by Stderr.
func (p *Process) Output() string { return p.Stdout() + p.Stderr() }

func (p *Process) tail() string {
	out := strings.TrimSpace(p.Output())
	return out[max(0, len(out)-tailSize):]
}

// output keeps the end of a stream, and can be read while it is written.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if text := o.text.String(); len(text) > maxOutput {
		o.text.Reset()
		o.text.WriteString(text[maxOutput/2:])
	}
	return o.text.Write(b)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}
