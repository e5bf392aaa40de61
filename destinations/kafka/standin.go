package kafka

import (
	"context"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// standIns opens and closes the clients that take the place of the user's. Topics share
// them, or a thousand topics that were made again would each have connections of their own.
type standIns struct {
	user *kgo.Client

	mu sync.Mutex
	// newest is the one that topics move to. It is nil if that has been closed.
	newest *standIn
}

// standIn is closed when the last of its topics leaves it, or with the user's client.
type standIn struct {
	client *kgo.Client
	close  func()
	topics int
}

// replace moves a topic on from old, which is nil for the user's client.
func (s *standIns) replace(old *standIn) (*standIn, error) {
	next, err := s.joinOtherThan(old)
	if err == nil {
		s.leave(old)
	}
	return next, err
}

func (s *standIns) joinOtherThan(old *standIn) (*standIn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.newest == nil || s.newest == old {
		client, err := newStandIn(s.user)
		if err != nil {
			return nil, err
		}
		life, end := context.WithCancel(s.user.Context())
		context.AfterFunc(life, client.Close)
		s.newest = &standIn{client: client, close: end}
	}
	s.newest.topics++
	return s.newest, nil
}

func (s *standIns) leave(old *standIn) {
	if old == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if old.topics--; old.topics > 0 {
		return
	}
	old.close()
	if s.newest == old {
		s.newest = nil
	}
}

// newStandIn opens a client that produces as the user's does, and remembers nothing.
//
// A client never again produces to a topic that was deleted and made again, nor at all
// once it was refused a producer id. Having it forget the topic is no cure. It would
// number its records from 0 under the same producer id, and a broker that has seen those
// numbers acknowledges the records without storing them. A new client gets a new id.
//
// The user's options cannot simply be used again. They may join a consumer group, or
// have a hook that registers metrics.
func newStandIn(user *kgo.Client) (*kgo.Client, error) {
	opts := []kgo.Opt{
		kgo.WithContext(user.Context()),
		sameList(user, kgo.SeedBrokers),
		sameList(user, kgo.SASL),
		same(user, kgo.Dialer), // This includes TLS.
		same(user, kgo.ClientID),
		same(user, kgo.MinVersions),
		same(user, kgo.MaxVersions),
		same(user, kgo.BrokerMaxWriteBytes),
		same(user, kgo.RetryBackoffFn),
		same(user, kgo.RequestTimeoutOverhead),
		same(user, kgo.ConnIdleTimeout),
		same(user, kgo.MetadataMinAge),
		same(user, kgo.MetadataMaxAge),
		kgo.WithHooks(sharableHooks(user)...),
	}
	if logger, ok := user.OptValue(kgo.WithLogger).(kgo.Logger); ok {
		opts = append(opts, kgo.WithLogger(logger))
	}
	if user.OptValue(kgo.AllowAutoTopicCreation) == true {
		opts = append(opts, kgo.AllowAutoTopicCreation())
	}
	for _, opt := range user.Opts() {
		if _, ok := opt.(kgo.ProducerOpt); ok {
			opts = append(opts, opt)
		}
	}
	return kgo.NewClient(opts...)
}

// same returns an option with the value that it has in client.
func same[T any](client *kgo.Client, option func(T) kgo.Opt) kgo.Opt {
	value, _ := client.OptValue(option).(T)
	return option(value)
}

// sameList is [same] for an option that takes several values.
func sameList[T any](client *kgo.Client, option func(...T) kgo.Opt) kgo.Opt {
	values, _ := client.OptValue(option).([]T)
	return option(values...)
}

// sharableHooks returns the client's hooks, without those that are tied to one client's life.
func sharableHooks(client *kgo.Client) []kgo.Hook {
	hooks, _ := client.OptValue(kgo.WithHooks).([]kgo.Hook)
	return slices.DeleteFunc(slices.Clone(hooks), func(hook kgo.Hook) bool {
		_, starts := hook.(kgo.HookNewClient)
		_, ends := hook.(kgo.HookClientClosed)
		return starts || ends
	})
}
