//go:build !linux

package dburl

// userTimeout does nothing, as in libpq: only Linux has the option.
func (*draft) userTimeout(int) {}
