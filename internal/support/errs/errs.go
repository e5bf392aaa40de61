// Package errs holds the errors that users can test for, and gives all of the
// library's errors one shape. They live here because the engine returns them
// and cannot import the root package, which exports and documents them.
//
// An error is wrapped with "pgoutbox: " and its topic once, on its way out.
// The package has no state and no locks.
package errs

import (
	"errors"
	"fmt"
)

// The errors that the root package exports.
var (
	ErrLeaseHeld       = errors.New("another client holds the exclusive lease")
	ErrLeaseRequired   = errors.New("the topic is exclusive, and this client does not hold its lease")
	ErrInvalidTopic    = errors.New("invalid topic")
	ErrInvalidMessage  = errors.New("invalid message")
	ErrInvalidOption   = errors.New("invalid option")
	ErrNoFlusher       = errors.New("no flusher registered")
	ErrNoTransaction   = errors.New("no transaction")
	ErrClosed          = errors.New("the client is closed")
	ErrEmptyFilter     = errors.New("the filter is empty")
	ErrMessageNotFound = errors.New("message not found")
	ErrForeignSchema   = errors.New("the schema holds tables that are not this library's")
	ErrSchemaTooNew    = errors.New("the schema is newer than this version of the library supports")
)

// Topic adds to err the topic and what was being done to it. A nil err stays nil.
func Topic(topic, doing string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("pgoutbox: topic %q: %s: %w", topic, doing, err)
}

// Schema adds to err the name of the schema that it is about. A nil err stays nil.
func Schema(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("pgoutbox: schema %q: %w", name, err)
}

// Option returns an [ErrInvalidOption] that names the option, or the field of
// a filter, and its problem. With no problem it returns nil.
func Option(name, problem string) error {
	if problem == "" {
		return nil
	}
	return fmt.Errorf("pgoutbox: %w: %s: %s", ErrInvalidOption, name, problem)
}
