package dashboard

import (
	"crypto/rand"
	"net/http"
	"time"

	"github.com/pgoutbox/pgoutbox"
)

// frame is what every page has around its content.
type frame struct {
	Title, Tab, Name string
	Live, Editable   bool
	// Standby says that the database is one.
	Standby bool
	Notice  *notice
	// OwnSearch says that the page has a search form, which takes the place of the box at the top.
	OwnSearch bool

	here address
	// once marks the actions of this one showing of the page. See [runs].
	once string
	// now is the database's clock. Ages go by it, since this machine's may be wrong.
	now time.Time
}

// frame takes any statistics that were just read, for what they say of the server.
// A page that shows no times can give the zero value.
func (h *Handler) frame(r *http.Request, title, tab string, stats pgoutbox.TopicStats) frame {
	return frame{
		Title: title, Tab: tab, Name: h.name, Notice: noticeOf(r.URL.Query()), Standby: stats.Standby, Editable: !h.readOnly && !stats.Standby,
		here: pageAddress(lastSegment(r.URL.Path), r.URL.Query()), once: rand.Text(), now: stats.At,
	}
}

// Here returns the address of this page, changed by pairs of names and values.
func (f frame) Here(pairs ...string) string { return f.here.with(pairs...) }

// Action returns the address of an action that comes back to this page.
func (f frame) Action(name string, pairs ...string) string {
	return link(name, append(pairs, "back", f.Here(), "once", f.once)...)
}

// moment is a time as a page shows it. Age is empty if the time is not known.
type moment struct{ Stamp, Relative, Age string }

// At describes a time of the database's.
func (f frame) At(t time.Time) moment {
	if t.IsZero() {
		return moment{}
	}
	age := f.now.Sub(t)
	return moment{stamp(t), relative(age), duration(age.Truncate(time.Second))}
}

// pager leads to the other pages of a list. A link is empty if there is no such page.
type pager struct {
	First, Previous, Next string
	// Place says which part of the list is shown, if that is known.
	Place string
}

// firstPage cuts rows down to a page. It is given one row more than that if another page
// follows. The field of the address that says where a page starts is set from a row by cursorOf.
func firstPage[Row any](f frame, rows []Row, size int, field string, cursorOf func(Row) string) ([]Row, pager) {
	var links pager
	if f.here.query.Has(field) {
		links.First = f.Here(field, "")
	}
	if len(rows) > size {
		rows, links.Next = rows[:size], f.Here(field, cursorOf(rows[size-1]))
	}
	return rows, links
}
