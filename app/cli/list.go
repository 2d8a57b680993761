package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/client"
)

type listFlags struct {
	Limit int  `default:"100" placeholder:"N" help:"The most to list; 0 lists all."`
	JSON  bool `name:"json" help:"Print a JSON array."`
}

// listing is a kind of thing that can be listed.
type listing[Item any] struct {
	// none is said in place of an empty table.
	none    string
	heading []string
	row     func(Item) []string
	page    func(client.Page) (items []Item, next string, err error)
}

// print holds one page at a time, however long the list is.
func (l listing[Item]) print(c *call, flags listFlags) error {
	if flags.Limit < 0 {
		return usageError{errors.New("--limit is negative")}
	}
	limit, listed, before := cmp.Or(flags.Limit, math.MaxInt), 0, "["
	t := newTable(c.stdout)
	for page := (client.Page{}); ; {
		page.Limit = min(limit-listed, api.MaxPage)
		items, next, err := l.page(page)
		if err != nil {
			return err
		}
		for _, item := range items {
			if flags.JSON {
				text, err := encode(item)
				if err != nil {
					return err
				}
				fmt.Fprint(t, before, "\n", text)
				before = ","
			} else {
				if listed == 0 {
					t.row(l.heading...)
				}
				t.row(l.row(item)...)
			}
			listed++
		}
		if err := t.Flush(); err != nil {
			return err
		}
		page.After = next
		if next == "" || listed >= limit {
			return l.finish(c, flags, listed, next != "")
		}
	}
}

func (l listing[Item]) finish(c *call, flags listFlags, listed int, more bool) (err error) {
	switch {
	case flags.JSON && listed == 0:
		err = c.say("[]")
	case flags.JSON:
		_, err = fmt.Fprint(c.stdout, "\n]\n")
	case listed == 0:
		fmt.Fprintln(c.stderr, visible(l.none))
	}
	if more {
		fmt.Fprintf(c.stderr, "These are the first %s. For all, add --limit 0.\n", number(listed))
	}
	return err
}
