package webhook

import (
	"errors"
	"net/url"
	"strings"
)

// A URL's path or query is often a secret, and errors are stored and logged. So
// neither may appear in one.

// minRedacted is the length of the shortest text that is hidden. Anything shorter
// is no secret, and would match all over an error.
const minRedacted = 4

// redact hides the path and query of u in text that a server may have repeated them in.
func redact(text string, u *url.URL) string {
	for _, secret := range []string{u.EscapedPath(), u.Path, u.RawQuery} {
		if len(secret) >= minRedacted {
			text = strings.ReplaceAll(text, secret, "[hidden]")
		}
	}
	return text
}

// withoutURL is for an error of the HTTP client. That starts with the URL, and may
// quote a response that it could not parse.
func withoutURL(err error, u *url.URL) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	return redactedError{redact(err.Error(), u), err}
}

type redactedError struct {
	text  string
	cause error
}

func (e redactedError) Error() string { return e.text }
func (e redactedError) Unwrap() error { return e.cause }
