package logfile

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

var seeds = flag.Uint64("seeds", 18, "how many random histories of a log to try")

// A history writes and rotates one log at random, as a logger and logrotate would.
type history struct {
	rig    *rig
	random *rand.Rand
	csv    bool
	// copies is set for copy and truncate, and holes if the logger then does not append.
	copies, holes bool
	// packsFrom, unless it is 0, is the lowest number of the rotated files that are compressed.
	packsFrom int
	// name is that of the file that the logger has open, and pending what it has yet to write.
	name, pending string
	// midCopy is set between the start of a copy and the truncation.
	midCopy   bool
	rotations int
	want      []string
	steps     []string
}

func (h *history) note(format string, args ...any) {
	h.steps = append(h.steps, fmt.Sprintf(format, args...))
}

func (h *history) queue(n int, text string) {
	if h.csv {
		h.pending += fmt.Sprintf("%d,\"%s\"\r\n", n, text)
		h.want = append(h.want, fmt.Sprintf(`{"n":"%d","v":%q}`, n, text))
		return
	}
	h.pending += fmt.Sprintf("%d-%s\n", n, strings.ReplaceAll(text, "\n", ""))
	h.want = append(h.want, fmt.Sprintf("%d-%s", n, strings.ReplaceAll(text, "\n", "")))
}

// begin starts each file with the same bytes.
func (h *history) begin() {
	if h.csv {
		h.pending += "n,v\r\n"
	}
	h.queue(0, "started")
	h.queue(len(h.want), "first")
}

func (h *history) write(size int) {
	h.note("write %.30q to %s", h.pending[:size], h.name)
	h.rig.add(h.name, h.pending[:size])
	h.pending = h.pending[size:]
}

func (h *history) shift() {
	h.rotations++
	for i := h.rotations; i > 0; i-- {
		for _, suffix := range []string{"", ".gz"} {
			err := os.Rename(h.rig.path(fmt.Sprint("app.log.", i, suffix)), h.rig.path(fmt.Sprint("app.log.", i+1, suffix)))
			if !errors.Is(err, fs.ErrNotExist) {
				h.rig.must(err)
			}
		}
	}
}

func (h *history) pack() {
	if h.packsFrom > 0 && h.rotations >= h.packsFrom {
		h.rig.compress(fmt.Sprint("app.log.", h.packsFrom))
	}
}

// rotate takes the next step of a rotation.
func (h *history) rotate() {
	r := h.rig
	h.write(len(h.pending))
	text := r.read(h.name)
	h.note("rotate")
	switch {
	case h.midCopy:
		r.add("app.log.1", text[len(r.read("app.log.1")):])
		r.truncate("app.log", 0)
		if h.holes {
			r.truncate("app.log", len(text))
		}
		h.midCopy = false
		h.pack()
		h.begin()
	case h.copies:
		h.shift()
		r.add("app.log.1", text[:h.random.IntN(len(text)+1)])
		h.midCopy = true
	case h.name == "app.log":
		h.shift()
		r.rename("app.log", "app.log.1")
		if h.name = "app.log.1"; h.random.IntN(2) == 0 {
			r.add("app.log", "")
		}
	default:
		h.name = "app.log"
		h.pack()
		h.begin()
	}
}

func (h *history) change() {
	if h.random.IntN(3) == 0 {
		h.rotate()
		return
	}
	for range h.random.IntN(4) {
		h.queue(len(h.want), strings.Repeat("x", h.random.IntN(2)*h.random.IntN(3000))+[]string{"", "a\nb"}[h.random.IntN(2)])
	}
	// A logger finishes its rows in a file that has been renamed.
	if h.name != "app.log" {
		h.write(len(h.pending))
	}
	h.write(min(h.random.IntN(2*len(h.pending)+1), len(h.pending)))
}

// renumber gives each file another inode, as a new mount of FAT does. Once rotated files
// have been read, which can show that the numbers are wrong, they are those of each other.
func (h *history) renumber() {
	r := h.rig
	files, err := os.ReadDir(r.dir)
	r.must(err)
	swap := h.random.IntN(2) == 0 && strings.Count(strings.Join(r.rows, ""), "first") > 1
	h.note("renumber, swapping: %t", swap)
	aside, texts := r.t.TempDir(), []string{}
	for _, f := range files {
		texts = append(texts, r.read(f.Name()))
		r.must(os.Rename(r.path(f.Name()), filepath.Join(aside, f.Name())))
	}
	for i, f := range files {
		if swap {
			r.must(os.Rename(filepath.Join(aside, files[(i+1)%len(files)].Name()), r.path(f.Name())))
		}
		r.must(os.WriteFile(r.path(f.Name()), []byte(texts[i]), 0o600))
	}
}

func (h *history) run() {
	r := h.rig
	h.begin()
	r.start()
	r.onCommit = func(records int) int {
		switch h.random.IntN(8) {
		case 0:
			h.note("kill in a commit")
			return h.random.IntN(records + 1)
		case 1:
			h.note("in a commit:")
			h.change()
		}
		return -1
	}
	for range 60 {
		switch n := h.random.IntN(12); {
		case n < 6:
			h.change()
		case n < 10:
			h.note("look")
			r.pass(shortestPause * time.Duration(1+h.random.IntN(2)*h.random.IntN(30)))
		default:
			h.note("off")
			r.stop()
			for range h.random.IntN(10) {
				h.change()
			}
			if n == 10 {
				h.renumber()
			}
			h.note("on")
			r.start()
		}
		h.check(len(r.rows))
	}
	r.onCommit = nil
	h.write(len(h.pending))
	r.settle()
	h.check(len(h.want))
}

// check wants the first n rows that were written, and nothing else.
func (h *history) check(n int) {
	r := h.rig
	if !slices.Equal(r.rows, h.want[:min(n, len(h.want))]) || len(r.dead) > 0 {
		same := 0
		for same < min(len(r.rows), len(h.want)) && r.rows[same] == h.want[same] {
			same++
		}
		r.t.Fatalf("%s\nfrom number %d on, the rows are %.24q,\nwant %.24q\ndead letters: %q; stalls: %q",
			strings.Join(h.steps, "\n"), same, r.rows[same:], h.want[same:], r.dead, r.stalls)
	}
}

func TestEachRowIsSentOnceAndInOrderWhateverHappens(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			h := &history{random: rand.New(rand.NewPCG(seed, 0)), name: "app.log", csv: seed&1 != 0, copies: seed%3 > 0, holes: seed%3 > 1, packsFrom: int(seed / 6 % 3)}
			opts := Options{Pattern: []string{"app.log", "app.log*"}[seed>>1&1], Format: map[bool]string{true: "csv"}[h.csv]}
			inRig(t, opts, func(r *rig) {
				h.rig = r
				h.run()
			})
		})
	}
}
