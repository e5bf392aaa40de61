// Package snippets declares what the manual's snippets take for granted. It is only type-checked, never run.
package snippets

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	goredis "github.com/redis/go-redis/v9"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/dashboard"
	"github.com/pgoutbox/pgoutbox/destinations/kafka"
	"github.com/pgoutbox/pgoutbox/destinations/nats"
	"github.com/pgoutbox/pgoutbox/destinations/rabbitmq"
	"github.com/pgoutbox/pgoutbox/destinations/redis"
	"github.com/pgoutbox/pgoutbox/destinations/webhook"
	"github.com/pgoutbox/pgoutbox/outboxotel"
	"github.com/pgoutbox/pgoutbox/outboxtest"
)

// What the reader has at hand.
var (
	ctx                                   context.Context
	t                                     *testing.T
	outbox, client                        *pgoutbox.Client
	pool, directPool, pooledPool          *pgxpool.Pool
	tx                                    pgx.Tx
	db                                    *sql.DB
	kafkaClient                           *kgo.Client
	redisClient                           *goredis.Client
	js                                    jetstream.JetStream
	flusher, kafkaFlusher, webhookFlusher pgoutbox.Flusher
	mux                                   *http.ServeMux
	r                                     *http.Request

	payload                  []byte
	orderID                  int64
	tenantID                 string
	eventID                  uuid.UUID
	dueAt, dayBefore         time.Time
	id, bookingID            string
	token, secret, brokerURL string
	cause                    error
	d                        time.Duration
)

// The reader's own functions.
var (
	send         func(context.Context, *pgoutbox.Message) error
	sendTo       func(ctx context.Context, tenantID string, msg *pgoutbox.Message) error
	sendAll      func(context.Context, []*pgoutbox.Message) error
	sendInBulk   func(context.Context, []*pgoutbox.Message) []error
	post         func(context.Context, *pgoutbox.Message) (status int, retryAfter time.Duration, err error)
	tenantOf     func(context.Context) string
	loadCustomer func(ctx context.Context, id string) (customer, error)
	sendReceipt  func(context.Context, Payment) error
	isAdmin      func(*http.Request) bool
	newOutbox    func(*testing.T) (*pgxpool.Pool, *pgoutbox.Client)
	payOrder     func(ctx context.Context, outbox *pgoutbox.Client, tx pgx.Tx, id int64) error
)

var warehouse interface {
	Ship(ctx context.Context, eventID uuid.UUID, payload []byte) error
}

type Payment struct{ ID string }

type customer struct {
	ID, URL   string
	Secrets   []string
	Suspended bool
}
