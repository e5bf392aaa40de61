package rig

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/rpc"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/pgoutbox/pgoutbox/e2e/internal/proxy"
	"github.com/pgoutbox/pgoutbox/e2e/internal/wire"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
)

// logTail is how much of each process's output a failed test shows.
const logTail = 1500

// Node is a place for one worker process at a time. Its methods report their
// failures to the test, and may be called from any goroutine.
type Node struct {
	Network *proxy.Proxy

	rig      *Rig
	name     string
	url      string
	consumer bool
	tuning   wire.Tuning
	starts   int
	current  atomic.Pointer[process]
}

type process struct {
	*localproc.Process
	name string
	// producer is nil for a consumer.
	producer *rpc.Client
	served   sync.WaitGroup
	ended    atomic.Bool
}

// Producer starts a producer.
func (r *Rig) Producer() *Node { return r.addNode("producer", &Node{}) }

// Consumer starts a consumer that subscribes to every topic.
func (r *Rig) Consumer() *Node { return r.TunedConsumer(wire.Tuning{}) }

// TunedConsumer is Consumer with options of its own.
func (r *Rig) TunedConsumer(tuning wire.Tuning) *Node {
	return r.addNode("consumer", &Node{consumer: true, tuning: tuning})
}

func (r *Rig) addNode(role string, n *Node) *Node {
	n.rig, n.name = r, fmt.Sprintf("%s-%d", role, len(r.nodes))
	n.Network, n.url = Proxied(r.t, r.config.URL)
	r.must(n.start())
	r.nodes = append(r.nodes, n)
	r.t.Cleanup(func() {
		n.Kill()
		if r.t.Failed() {
			output := n.current.Load().Stderr()
			r.t.Logf("last output of %s:\n%s", n.Process(), output[max(0, len(output)-logTail):])
		}
	})
	return n
}

// Process names the node's latest process in the history.
func (n *Node) Process() string { return n.current.Load().name }

// Start starts a new process after Kill or Stop.
func (n *Node) Start() { n.report(n.start()) }

func (n *Node) start() error {
	n.starts++
	p, config := &process{name: fmt.Sprintf("%s.%d", n.name, n.starts)}, n.rig.config
	argument, err := json.Marshal(wire.Config{
		Name: p.name, URL: n.url, Consumer: n.consumer,
		Topics: config.Topics, Lease: config.Lease, Poll: config.Poll, FlushTimeout: config.FlushTimeout, BatchSize: config.BatchSize,
		Workers: cmp.Or(config.Workers, 2), Snooze: config.Snooze, Tuning: n.tuning,
	})
	if err != nil {
		return err
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return err
	}
	p.Process, err = localproc.Start(localproc.Spec{
		Path: config.Worker, Args: []string{string(argument)}, Env: append(os.Environ(), config.Env...), Stdin: theirs,
	})
	_ = theirs.Close()
	if err != nil {
		_ = ours.Close()
		return err
	}
	if n.consumer {
		server := rpc.NewServer()
		n.report(server.Register(&Destination{rig: n.rig, process: p.name}))
		p.served.Go(func() { server.ServeConn(ours) })
	} else {
		p.producer = rpc.NewClient(ours)
	}
	n.current.Store(p)

	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	return p.WaitUntil(ctx, func() bool { return strings.Contains(p.Stdout(), wire.Ready) })
}

func socketPair() (ours net.Conn, theirs *os.File, err error) {
	// The lock keeps a child started meanwhile from inheriting the sockets.
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, fmt.Errorf("socketpair: %w", err)
	}
	file := os.NewFile(uintptr(fds[0]), "rig")
	defer func() { _ = file.Close() }()
	ours, err = net.FileConn(file)
	return ours, os.NewFile(uintptr(fds[1]), "worker"), err
}

// Kill ends the process with SIGKILL, unless it has been ended.
func (n *Node) Kill() { n.end(syscall.SIGKILL, -1) }

// Stop shuts the process down cleanly, unless it has been ended.
func (n *Node) Stop() { n.end(syscall.SIGTERM, 0) }

func (n *Node) end(signal syscall.Signal, wantCode int) {
	p := n.current.Load()
	if p.ended.Swap(true) {
		return
	}
	n.report(p.Signal(signal))
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	if err := p.Wait(ctx); ctx.Err() != nil {
		n.report(fmt.Errorf("did not stop: %w", err))
		_ = p.Signal(syscall.SIGQUIT) // prints its goroutines
	}
	if code := p.ExitCode(); code != wantCode {
		n.report(fmt.Errorf("exited with status %d:\n%s", code, p.Stderr()))
	}
	if p.producer != nil {
		_ = p.producer.Close()
	}
	p.served.Wait()
}

// Freeze stops the process with SIGSTOP.
func (n *Node) Freeze() { n.report(n.current.Load().Signal(syscall.SIGSTOP)) }

// Thaw continues a frozen process.
func (n *Node) Thaw() { n.report(n.current.Load().Signal(syscall.SIGCONT)) }

// EndBackends has the server terminate every connection of the process.
func (n *Node) EndBackends() {
	const terminate = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1 AND datname = current_database()"
	n.rig.db.Reset() // its connections may be from before a crash
	_, err := n.rig.db.Exec(n.rig.t.Context(), terminate, n.Process())
	n.report(err)
}

func (n *Node) report(err error) {
	if err != nil {
		n.rig.t.Errorf("%s: %v", n.Process(), err)
	}
}
