package nats

import (
	"fmt"
	"strings"
	"unicode"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// maxSubject leaves room in the server's control line of 4,096 bytes. The
// server ends the connection over a longer line.
const maxSubject = 3800

// checkSubject refuses a subject that nothing can be published to.
func checkSubject(subject string) error {
	if len(subject) > maxSubject {
		return fmt.Errorf("the subject is %d bytes long; the limit is %d", len(subject), maxSubject)
	}
	for token := range strings.SplitSeq(subject, ".") {
		if token == "" || token == "*" || token == ">" ||
			strings.ContainsFunc(token, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }) {
			return fmt.Errorf("cannot publish to %q: a subject has no empty part, wildcard or white space", subject)
		}
	}
	return nil
}

// checkChosenSubject also refuses the server's own subjects, and those that carry replies.
// A chosen subject is often made of a message's data, and a publish to
// $JS.API.STREAM.DELETE.orders would be carried out.
func checkChosenSubject(subject, apiPrefix string) error {
	for _, prefix := range []string{"$", apiPrefix, natsgo.InboxPrefix, "_R_.", "_GR_."} {
		if strings.HasPrefix(subject, prefix) {
			return fmt.Errorf("cannot publish to %.100q: subjects that start with %q are reserved for NATS itself", subject, prefix)
		}
	}
	return checkSubject(subject)
}

// apiPrefix returns how the subjects of JetStream's API start for this client.
func apiPrefix(js jetstream.JetStream) string {
	switch opts := js.Options(); {
	case opts.Domain != "":
		return "$JS." + opts.Domain + ".API."
	case opts.APIPrefix != "":
		return strings.TrimSuffix(opts.APIPrefix, ".") + "."
	default:
		return jetstream.DefaultAPIPrefix
	}
}
