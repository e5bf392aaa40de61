// Package redact makes text fit for a log or a terminal: it masks passwords, and
// [Error] also spells out control codes.
//
// Errors from drivers and brokers may quote a URL with its password, so the
// command passes its log and its final error through here. It works by pattern,
// and would rather mask too much than too little. It cannot recognize a bare
// secret, so our own errors must still never quote one.
package redact

import (
	"regexp"

	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

// Mask stands where a secret was.
const Mask = "xxxxx"

var (
	// Both reach to the last "@", since people leave "@" and "/" unescaped in passwords.
	urlPassword = regexp.MustCompile(`(://[^\s:/]*:)[^\s]*@`)
	urlToken    = regexp.MustCompile(`(://)[^\s:/]+@`)

	secretSetting = regexp.MustCompile(`(?i)((?:password|passwd|secret|token|api_?key)=)('(?:\\.|[^'\\])*'|[^\s&"]+)`)
)

// Text masks the passwords of the URLs and connection strings that s quotes.
// It is a safety net for other people's error messages: ours quote no secret.
func Text(s string) string {
	s = urlPassword.ReplaceAllString(s, "${1}"+Mask+"@")
	s = urlToken.ReplaceAllString(s, "${1}"+Mask+"@")
	return secretSetting.ReplaceAllString(s, "${1}"+Mask)
}

// Error returns the message of err with passwords masked and control codes,
// other than line ends and tabs, spelled out.
func Error(err error) string { return humantext.Block(Text(err.Error())) }
