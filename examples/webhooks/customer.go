package main

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"

	"github.com/pgoutbox/pgoutbox/destinations/webhook"
)

// condition is how a customer's server behaves until it recovers.
type condition int

const (
	healthy   condition = iota
	slow                // leaves requests unanswered
	throttled           // answers 429
)

// customer plays the server of one customer.
type customer struct {
	name      string
	server    *httptest.Server
	recovered chan struct{}

	mu                   sync.Mutex
	condition            condition
	requests, unanswered int
	received             []string
}

func startCustomer(name string, condition condition) *customer {
	c := &customer{name: name, condition: condition, recovered: make(chan struct{})}
	c.server = httptest.NewServer(c)
	return c
}

// endpoint is what the customer would register with the sender.
func (c *customer) endpoint() webhook.Endpoint {
	secret := "whsec_" + base64.StdEncoding.EncodeToString([]byte(rand.Text()))
	return webhook.Endpoint{URL: c.server.URL + "/hooks", Secrets: []string{secret}}
}

// ServeHTTP takes an event. A real receiver would first verify its signature.
func (c *customer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var event struct{ Type string }
	if err := json.NewDecoder(r.Body).Decode(&event); err != nil {
		http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		return
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.requests++
	switch c.condition {
	case throttled:
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
		return
	case slow:
		c.unanswered++
		c.mu.Unlock()
		<-c.recovered
		c.mu.Lock()
		c.unanswered--
	case healthy:
	}
	c.received = append(c.received, event.Type)
}

func (c *customer) wasCalled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.requests > 0
}

func (c *customer) recover() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.condition != healthy {
		c.condition = healthy
		close(c.recovered)
	}
}

func (c *customer) stop() {
	c.recover()
	c.server.Close()
}

func (c *customer) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unanswered > 0 {
		return fmt.Sprintf("received %v, and has %d request unanswered", c.received, c.unanswered)
	}
	return fmt.Sprintf("received %v", c.received)
}
