package census

import "strings"

// WithPrefix returns a new census, whose listings cover the topics that start with
// prefix, and perhaps some more. It shares only the horizon with this one.
func (c *Census) WithPrefix(prefix string) *Census {
	return &Census{Horizon: c.Horizon, db: c.db, from: prefix, upto: nameAbove(prefix)}
}

// nameAbove returns a name that sorts after all that start with prefix, or "" if it knows of
// none. It raises an ASCII character, since only those are the same in every database's encoding.
func nameAbove(prefix string) string {
	last := strings.LastIndexFunc(prefix, func(r rune) bool { return r < '\x7f' })
	if last < 0 {
		return ""
	}
	return prefix[:last] + string(rune(prefix[last]+1))
}
