package dashboard

import (
	"maps"
	"net/http"
	"net/url"
	"strings"
)

func lastSegment(path string) string { return path[strings.LastIndexByte(path, '/')+1:] }

// redirect keeps the location relative. http.Redirect would resolve it against
// a path whose prefix may have been stripped.
func redirect(w http.ResponseWriter, location string) {
	w.Header().Set("Location", location)
	w.WriteHeader(http.StatusSeeOther)
}

// link returns the relative address of a page, given pairs of names and values.
// Empty values are left out.
func link(page string, pairs ...string) string { return address{page: page}.with(pairs...) }

// address is one of the dashboard's pages or actions, with its query.
type address struct {
	page  string
	query url.Values
}

// changed returns a copy that has pairs of names and values set. An empty value removes the name.
func (a address) changed(pairs ...string) address {
	query := url.Values{}
	maps.Copy(query, a.query)
	for i := 0; i+1 < len(pairs); i += 2 {
		if query.Del(pairs[i]); pairs[i+1] != "" {
			query.Set(pairs[i], pairs[i+1])
		}
	}
	return address{a.page, query}
}

// with is changed, as a relative link.
func (a address) with(pairs ...string) string {
	return (&url.URL{Path: "./" + a.page, RawQuery: a.changed(pairs...).query.Encode()}).String()
}

// pageAddress returns the address of a page, without the outcome of an earlier action.
func pageAddress(page string, query url.Values) address {
	for _, name := range outcomeFields {
		query.Del(name)
	}
	return address{page, query}
}

// backFrom returns the page that the field "back" names, which is where the reader came from.
// Anyone can write that field into a link, so only one of the dashboard's own pages is accepted.
func (h *Handler) backFrom(form url.Values) (back address, ok bool) {
	rest, relative := strings.CutPrefix(form.Get("back"), "./")
	page, rawQuery, _ := strings.Cut(rest, "?")
	query, err := url.ParseQuery(rawQuery)
	if !relative || err != nil || h.pageAt(page) == nil {
		return address{}, false
	}
	return pageAddress(page, query), true
}
