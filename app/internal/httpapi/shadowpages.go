package httpapi

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/shadow"
	"github.com/edgepost/edgepost/store"
)

// pageMark starts the next of an answer, and never a revision.
const pageMark = "page."

// A shadowCursor is what the parameter after holds: a revision to wait past, or the place
// where a page ended. Each half is paged by itself, so that a node that reports often
// can still read a long list of desired values.
type shadowCursor struct {
	// revision is that of the first page.
	revision          string
	desired, reported place
}

// A place is where a half goes on, and the half's own revision. Its key is empty if the half has ended.
type place struct{ key, revision string }

func (c shadowCursor) paging() bool { return c.desired.key != "" || c.reported.key != "" }

// String spells a cursor that is paging. A key holds no line break.
func (c shadowCursor) String() string {
	text := strings.Join([]string{c.revision, c.desired.key, c.desired.revision, c.reported.key, c.reported.revision}, "\n")
	return pageMark + base64.RawURLEncoding.EncodeToString([]byte(text))
}

func parseShadowCursor(after string) (c shadowCursor, err error) {
	encoded, paging := strings.CutPrefix(after, pageMark)
	if !paging {
		return shadowCursor{revision: after}, nil
	}
	text, err := base64.RawURLEncoding.DecodeString(encoded)
	if f := strings.Split(string(text), "\n"); err == nil && len(f) == 5 {
		c = shadowCursor{f[0], place{f[1], f[2]}, place{f[3], f[4]}}
	}
	if !c.paging() {
		return shadowCursor{}, fmt.Errorf("%w parameter after: %.40q is not the revision or the next of an answer", store.ErrInvalid, after)
	}
	return c, nil
}

// shadowPage returns the page that follows the cursor if that is paging, and else the first.
func (h *handler[Tx]) shadowPage(tx Tx, q shadow.Query, after shadowCursor) (api.Shadow, error) {
	answer := api.Shadow{Desired: api.Values{}, Reported: api.Values{}, Revision: after.revision}
	if q.Node != "" {
		answer.From = map[string]string{}
	}
	first := !after.paging()
	var err error
	if first {
		answer.Revision, err = h.shadowRevision(tx, q.Node)
	}
	next := shadowCursor{revision: answer.Revision}
	var page shadow.Page
	if err == nil && (first || after.desired.key != "") {
		q.SkipDesired, q.SkipReported = false, true
		page, next.desired, err = h.halfPage(tx, q, after.desired)
		answer.Desired, answer.From = page.Desired, page.From
	}
	if err == nil && (first || after.reported.key != "") {
		q.SkipDesired, q.SkipReported = true, false
		page, next.reported, err = h.halfPage(tx, q, after.reported)
		answer.Reported = page.Reported
	}
	if next.paging() {
		answer.Next = next.String()
	}
	return answer, err
}

// halfPage reads on in the half that q does not skip, unless that has changed.
func (h *handler[Tx]) halfPage(tx Tx, q shadow.Query, from place) (shadow.Page, place, error) {
	q.After = from.key
	page, err := h.shadows.Read(tx, q)
	if err == nil && page.Revision != cmp.Or(from.revision, page.Revision) {
		err = fmt.Errorf("%w: the values have changed since the page before: start again from the first", store.ErrConflict)
	}
	return page, place{page.Next, page.Revision}, err
}

func (h *handler[Tx]) shadowRevision(tx Tx, name string) (string, error) {
	page, err := h.shadows.Read(tx, shadow.Query{Node: name, Limit: 1})
	return page.Revision, err
}
