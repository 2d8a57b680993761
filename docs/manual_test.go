// Package docs_test holds the manual to the product. Each fenced block in it is
// an excerpt of Go code that tests run, or is tried by its page's walk, or is
// exempt for a stated reason.
package docs_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/edgepost/edgepost/app/cli"
)

// root is the top of the checkout.
var root = must(filepath.Abs(".."))

// TestMain makes this binary act as edgepost under that name, which spares
// linking it a second time.
func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "edgepost" {
		cli.Main()
	}
	m.Run()
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(name string) string {
	return strings.ReplaceAll(string(must(os.ReadFile(filepath.Join(root, name)))), "\r\n", "\n")
}

// A page is a Markdown file, named from the top of the checkout.
type page struct {
	name   string
	prose  string // all that is outside its blocks
	blocks []block
}

type block struct {
	place    string // FILE:LINE
	language string
	text     string
}

var manual = sync.OnceValue(func() (pages []page) {
	names := []string{"README.md", "examples/README.md"}
	for _, pattern := range []string{"docs/*.md", "docs/*/*.md"} {
		names = append(names, must(fs.Glob(os.DirFS(root), pattern))...)
	}
	for _, name := range names {
		pages = append(pages, parse(name, read(name)))
	}
	return pages
})

var fence = regexp.MustCompile("^[\\s>]*(?:```+|~~~+)\\s*(\\S*)")

func parse(name, text string) page {
	p := page{name: name}
	var open *block
	for i, line := range slices.Collect(strings.Lines(text)) {
		switch mark := fence.FindStringSubmatch(line); {
		case mark != nil && open == nil:
			open = &block{place: fmt.Sprintf("%s:%d", name, i+1), language: mark[1]}
		case mark != nil:
			p.blocks, open = append(p.blocks, *open), nil
		case open != nil:
			open.text += line
		default:
			p.prose += line
		}
	}
	if open != nil {
		panic(open.place + ": the block has no end")
	}
	return p
}

// A reader hands a walk the blocks that it must try, in the page's order.
type reader struct {
	t    *testing.T
	left []block
}

func (r *reader) next(language string) string {
	r.t.Helper()
	if len(r.left) == 0 {
		r.t.Fatalf("the walk expects one more %q block", language)
	}
	b := r.left[0]
	if b.language != language {
		r.t.Fatalf("%s: the walk expects a %q block here", b.place, language)
	}
	r.t.Log(b.place)
	r.left = r.left[1:]
	return b.text
}

func TestEachPageWorksAsWritten(t *testing.T) {
	t.Parallel()
	for _, p := range manual() {
		left := slices.DeleteFunc(slices.Clone(p.blocks), func(b block) bool {
			return b.language == "go" || slices.ContainsFunc(exemptBlocks, func(e exemption) bool { return e.covers(p, b) })
		})
		walk := walks[p.name]
		if walk == nil && len(left) == 0 {
			continue
		}
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			r := &reader{t: t, left: left}
			if walk != nil {
				walk(t, r)
			}
			for _, b := range r.left {
				t.Errorf("%s: nothing tries this block: add it to the page's walk, or exempt it with a reason", b.place)
			}
		})
	}
}
