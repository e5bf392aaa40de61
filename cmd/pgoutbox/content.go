package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/google/uuid"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/pgoutbox/pgoutbox"
)

// contentFlags pick messages by what is in them. A command has those that it adds.
type contentFlags struct {
	cmd                     *cobra.Command
	key, eventID, errorText string
	headers                 []string
}

// pickByContent gives the command the named flags, of key, event-id, header and error.
func pickByContent(cmd *cobra.Command, names ...string) *contentFlags {
	c, flags := &contentFlags{cmd: cmd}, cmd.Flags()
	for _, name := range names {
		switch name {
		case "key":
			flags.StringVar(&c.key, name, "", "only the messages of this `key`")
		case "event-id":
			flags.StringVar(&c.eventID, name, "", "only the messages with this event `id`")
		case "header":
			flags.StringArrayVar(&c.headers, name, nil, "only the messages with this header, as `NAME=VALUE`; may be repeated")
		case "error":
			flags.StringVar(&c.errorText, name, "", "only the messages whose last error has this `text`, in any case")
		}
	}
	commandLineOnly(cmd, names...)
	return c
}

// filter returns what the flags ask for.
func (c *contentFlags) filter() (f pgoutbox.FindFilter, err error) {
	f.Key, f.Error = c.key, strings.TrimSpace(c.errorText)
	if err := refuseEmpty(c.cmd, map[string]string{"key": f.Key, "event-id": c.eventID, "error": f.Error}); err != nil {
		return f, err
	}
	if c.eventID != "" {
		if f.EventID, err = parseEventID(c.eventID); err != nil {
			return f, err
		}
	}
	f.Headers = map[string]string{}
	for _, header := range c.headers {
		name, value, ok := strings.Cut(header, "=")
		if name, value = strings.TrimSpace(name), strings.TrimSpace(value); !ok || name == "" || value == "" {
			return f, fmt.Errorf("--header: want NAME=VALUE, not %q", header)
		}
		if _, repeated := f.Headers[name]; repeated {
			return f, fmt.Errorf("--header: %q is given twice, and a message has only one value for it", name)
		}
		f.Headers[name] = value
	}
	return f, nil
}

// onlyOnce makes it an error to repeat the flags. Otherwise the last value would win, and
// someone who names two customers would be told that all was done.
func onlyOnce(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		flag := cmd.Flags().Lookup(name)
		flag.Value = &singleValue{Value: flag.Value}
	}
}

type singleValue struct {
	pflag.Value
	isSet bool
}

func (v *singleValue) Set(text string) error {
	if v.isSet {
		return errors.New("it can be given only once: run the command for each value")
	}
	v.isSet = true
	return v.Value.Set(text)
}

// refuseEmpty returns an error for a flag that was given with no value. An unset shell
// variable must not widen a command to every message.
func refuseEmpty(cmd *cobra.Command, values map[string]string) error {
	for name, value := range values {
		if cmd.Flags().Changed(name) && value == "" {
			return fmt.Errorf("--%s is empty", name)
		}
	}
	return nil
}

func parseEventID(text string) (uuid.UUID, error) {
	trimmed := strings.Trim(strings.TrimSpace(text), `"'`)
	id, err := uuid.Parse(trimmed)
	if err == nil && id == uuid.Nil { // In a filter it would mean any event.
		return id, fmt.Errorf("%q is not an event id: no event has one of all zeros", text)
	}
	if err == nil {
		return id, nil
	}
	want := "want a UUID, such as 0198c5a2-7b3e-7c41-9d2a-5e8f1b6c3a70"
	if _, err := strconv.ParseInt(trimmed, 10, 64); err == nil {
		want += `; for a message's id, see "pgoutbox dead show" or "pgoutbox peek"`
	}
	return uuid.Nil, fmt.Errorf("%q is not an event id: %s", text, want)
}
