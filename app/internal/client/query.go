package client

import (
	"net/url"
	"strconv"
	"strings"
	"time"
)

// query builds a query string, and leaves out what has its zero value.
type query url.Values

func (q query) add(given bool, name, v string) query {
	if given {
		url.Values(q).Add(name, v)
	}
	return q
}

func (q query) text(name, v string) query                   { return q.add(v != "", name, v) }
func (q query) number(name string, v int) query             { return q.add(v != 0, name, strconv.Itoa(v)) }
func (q query) flag(name string, v bool) query              { return q.add(v, name, "true") }
func (q query) duration(name string, v time.Duration) query { return q.add(v != 0, name, v.String()) }

func (q query) time(name string, v time.Time) query {
	return q.add(!v.IsZero(), name, v.UTC().Format(time.RFC3339Nano))
}

func (q query) page(p Page) query { return q.number("limit", p.Limit).text("after", p.After) }

func (q query) String() string {
	if len(q) == 0 {
		return ""
	}
	return "?" + url.Values(q).Encode()
}

// segment makes s one segment of a path, which nothing on the way tidies up.
func segment(s string) string {
	if strings.Trim(s, ".") == "" {
		return strings.Repeat("%2E", len(s))
	}
	return url.PathEscape(s)
}
