package webhook

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/pgoutbox/pgoutbox"
)

// routedConcurrency lets one path go as fast as the one URL of [New], with three quarters left for the others.
const routedConcurrency = 4 * defaultConcurrency

// NewRouted returns a flusher that posts each message to a path of its own, below
// one trusted endpoint. The client is used as by [New].
//
// The function returns a path that is already percent-encoded, so pass each part
// that comes from a message through [url.PathEscape]. It is added to the endpoint's
// own path with one slash between, and the endpoint's query is kept. A path that
// could lead anywhere else makes its message a dead letter, unsent: one with "?",
// "#", a backslash, a control character or a bad escape, or one that has a "." or
// ".." segment once it is decoded.
//
// An error from the function fails that message alone. It may be
// [pgoutbox.Permanent] or [pgoutbox.Snooze], and a plain one costs an attempt. The
// function is called from several goroutines at once.
//
// A path that is throttled, down or slow holds back only its own messages. So the
// statuses that mean [Unavailable] under New mean [Snooze] here, and one path gets only a
// part of the concurrency: see [WithEndpointConcurrency]. If the host cannot be reached
// at all, the whole topic waits and tries again. As under New, a batch waits for its
// slowest request, so give [WithDetachAfter] if a path may hang.
func NewRouted(client *http.Client, endpoint string, path func(*pgoutbox.Message) (string, error), opts ...Option) (*Flusher, error) {
	base, err := parseEndpoint(endpoint)
	if err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}
	if path == nil {
		return nil, fmt.Errorf("webhook: %w: NewRouted needs a function that gives the path", pgoutbox.ErrInvalidOption)
	}
	f, err := configure(perPath, append([]Option{WithConcurrency(routedConcurrency)}, opts...))
	if err != nil {
		return nil, err
	}
	f.useClient(client)
	f.host = base.Host
	f.locate = func(_ context.Context, msg *pgoutbox.Message) (target, error) {
		below, err := path(msg)
		if err != nil {
			return target{}, err
		}
		u, err := joinPath(*base, below)
		if err != nil {
			return target{}, pgoutbox.Permanent(err)
		}
		t := f.targetAt(u)
		t.id = sha256.Sum256([]byte(u.EscapedPath()))
		return t, nil
	}
	return f, nil
}

// joinPath adds a percent-encoded path to that of base. Its errors quote nothing
// of the path, which may be a secret.
func joinPath(base url.URL, path string) (*url.URL, error) {
	if path == "" {
		return &base, nil
	}
	if strings.ContainsFunc(path, func(c rune) bool { return c == '?' || c == '#' || c == '\\' || unicode.IsControl(c) }) {
		return nil, errors.New(`the path has a "?", a "#", a backslash or a control character`)
	}
	path = strings.TrimLeft(path, "/")
	decoded, err := url.PathUnescape(path)
	if err != nil {
		return nil, errors.New(`the path has a "%" that two hex digits do not follow`)
	}
	if hasDotSegment(decoded) {
		return nil, errors.New(`the path has a "." or ".." segment`)
	}

	base.RawPath = strings.TrimRight(base.EscapedPath(), "/") + "/" + escapeStrays(path)
	base.Path, err = url.PathUnescape(base.RawPath)
	return &base, err
}

// hasDotSegment reads a decoded path as the most lenient servers do. Some decode
// %2F before they resolve "..", some take a backslash for a slash, and some drop
// what follows a semicolon.
func hasDotSegment(decoded string) bool {
	segments := strings.FieldsFunc(decoded, func(c rune) bool { return c == '/' || c == '\\' })
	return slices.ContainsFunc(segments, func(segment string) bool {
		name, _, _ := strings.Cut(segment, ";")
		return name == "." || name == ".."
	})
}

// escapeStrays encodes the bytes that should have been encoded already, such as a
// space. If one were left, net/url would encode the whole path afresh, and each
// %2F would become a slash.
func escapeStrays(path string) string {
	var escaped strings.Builder
	for i := range len(path) {
		if c := path[i : i+1]; strings.Contains("%/!'()*,;", c) {
			escaped.WriteString(c)
		} else {
			escaped.WriteString(url.PathEscape(c))
		}
	}
	return escaped.String()
}
