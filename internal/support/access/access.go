// Package access decides who may see an outbox over HTTP: whoever has the
// token or, with no token, whoever is on this machine. The dashboard and the
// command's metrics both ask a [Gate], so they cannot disagree.
//
// Once a token is set, a local request needs it too, and it is compared in constant
// time. Without one, a request must come from a loopback address, be addressed to
// one, and carry no sign of a proxy. The zero Gate is therefore a safe default.
package access

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

const minTokenBytes = 16

// CheckToken refuses a token that is easy to guess or cannot travel in a header.
func CheckToken(token string) error {
	if len(token) < minTokenBytes {
		return fmt.Errorf("the token has %d bytes, and needs at least %d", len(token), minTokenBytes)
	}
	if at := strings.IndexFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }); at >= 0 {
		return fmt.Errorf("byte %d of the token is a space, a control character or not ASCII", at+1)
	}
	return nil
}

// Gate admits requests that carry Token. With none, it admits local requests.
type Gate struct{ Token string }

// Allows reports whether r may pass.
func (g Gate) Allows(r *http.Request) bool {
	if g.Token == "" {
		return isLocal(r)
	}
	var given string
	if _, password, ok := r.BasicAuth(); ok {
		given = password
	} else if scheme, credential, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		given = credential
	}
	// Hashing first keeps the token's length out of the timing too.
	got, want := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(g.Token))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

// Protect answers the requests that may not pass, and hands the others to next.
func (g Gate) Protect(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case g.Allows(r):
			next.ServeHTTP(w, r)
		case g.Token == "":
			http.Error(w, "With no token set, only direct requests from this machine to localhost or a loopback address are answered.", http.StatusForbidden)
		default:
			w.Header().Set("WWW-Authenticate", `Basic realm="pgoutbox", charset="UTF-8"`)
			http.Error(w, "Give the token as the password, with any user name, or as a bearer token.", http.StatusUnauthorized)
		}
	})
}

// isLocal checks the Host header as well as the peer, because a web page can
// point its own domain at 127.0.0.1. A proxy on this machine is not local either.
func isLocal(r *http.Request) bool {
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Real-Ip"} {
		if r.Header.Get(name) != "" {
			return false
		}
	}
	return IsLoopback(r.RemoteAddr) && IsLoopback(r.Host)
}

// IsLoopback reports whether a host, with or without a port, can only be this machine.
func IsLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	addr, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && addr.Unmap().IsLoopback()
}
