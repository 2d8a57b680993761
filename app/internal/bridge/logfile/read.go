package logfile

import (
	"bytes"
	"errors"
	"time"

	"github.com/edgepost/edgepost/app/internal/rowfile"
	"github.com/edgepost/edgepost/app/internal/textfile"
)

// A visit reads the next rows of one file into a batch. The file is open only meanwhile,
// and not while the batch waits for room in the outbox.
type visit struct {
	source   *Source
	batch    *batch
	tailSize int64
	track    *track
	// superseded is set if a later file of the same series has something in it, and left
	// if this one has been rotated, or that one has changed since this one did.
	superseded, left bool

	content *content
	// pos becomes the track's own if the file proves not to have changed.
	pos position
	// limit is where this visit stops reading, and final is set if nothing will follow there.
	limit int64
	final bool
}

// run reports whether the file turned out to have been rotated since it was listed.
func (v *visit) run() (changed bool) {
	e := v.track.file
	v.content, v.pos, v.limit, v.final = open(e), v.track.pos, e.status.size, false
	switch {
	case v.content.err != nil:
	case e.archive != nil:
		v.readArchive()
	case !v.track.current():
		// All that a rotated file has got by now comes before the rows of the next.
		v.limit, v.final = v.content.size, v.finished()
		v.read()
	default:
		v.final = v.superseded && v.finished()
		v.read()
	}
	return v.content.close(e)
}

// readArchive unpacks nothing of one that has been read to its end.
func (v *visit) readArchive() {
	e := v.track.file
	if v.pos.At.Offset == v.limit {
		e.drained, e.waiting = true, ""
	} else if e.refusal = e.archive.check(v.content.file); e.refusal == nil {
		v.final = true
		v.read()
	}
	e.archive.unpacker = v.content.unpacker
	if e.drained || e.refusal != nil {
		e.archive.unpacker = nil
	}
}

// finished reports whether nothing more will be written to a file that is rotated or superseded.
func (v *visit) finished() bool {
	e := v.track.file
	if v.content.size != e.status.size {
		return false
	}
	quiet := v.left && time.Since(e.since) >= quietTime
	writing, known := rowfile.OpenForWriting(v.content.file)
	closed := known && !writing
	return v.superseded && (closed || quiet) || closed && quiet
}

func (v *visit) read() {
	e, c, p := v.track.file, v.content, &v.pos
	if !v.track.begun() {
		p.Start = c.firstText(0, v.limit)
	}
	err := v.findLayout()
	if p.Skip > 0 {
		v.skip()
	}
	if err != nil {
		v.waitForLayout(err)
		return
	}
	from := p.At
	if from.Offset < p.Layout.Body.Offset {
		from = p.Layout.Body
	}
	s := newScanner(p.Layout, v.source.format.maxRow)
	w := v.window(s, from)
	head := c.read(p.Start, p.headEnd())
	if !v.unchanged() {
		return
	}
	part := &segment{key: v.track.key, pos: *p, head: head, window: w, tailSize: v.tailSize}
	subject, rows, at := v.source.subjectOf(p.Origin), 0, from
	for ok := true; ok && (rows == 0 || !v.batch.full()); {
		var r row
		if r, at, ok = s.next(w, at); ok {
			v.batch.add(part, subject, r, at)
			rows++
		}
		e.drained = !ok && (w.offset+int64(len(w.data)) == v.limit || at == from)
	}
	if e.drained {
		part.pos.Seen = v.noteRest(w, at)
	}
	// A header alone says too little to know a file by.
	if rows == 0 && e.drained && p.At.Offset == 0 && at.Offset-from.Offset < chunkSize {
		v.track.pos.Seen = part.pos.Seen - at.Offset
		return
	}
	v.advance(part, at)
}

func (v *visit) advance(part *segment, at cursor) {
	e, t := v.track.file, v.track
	if at != t.pos.At || part.pos.Layout != t.pos.Layout {
		// Without this, a power cut could leave the position beyond the file's end.
		if !e.synced {
			_ = v.content.file.Sync() // where a reader may not, findCut makes up for it
			e.synced = true
		}
		v.batch.end(part, at)
	}
	t.pos = part.positionAt(at)
}

// unchanged checks, once all is read, that it was read from the file that the track follows.
func (v *visit) unchanged() bool {
	c := v.content
	c.checkGlance(v.track.file)
	if !c.holds(&v.track.pos) && c.err == nil {
		c.err = errChanged
	}
	return c.err == nil
}

func (v *visit) findLayout() error {
	p := &v.pos
	if p.Layout != nil && p.Layout.Settings == v.source.format.String() {
		return nil
	}
	if p.Start == v.limit {
		return undecided("")
	}
	w := &window{offset: p.Start &^ 1}
	if v.source.format.encoding == textfile.Raw && p.Start < shortestHole {
		w.offset = 0
	}
	w.data = v.content.read(w.offset, min(w.offset+probeSize, v.limit))
	if v.content.err != nil {
		return v.content.err
	}
	w.final = v.final && w.offset+probeSize >= v.limit
	l, err := v.source.format.layoutOf(w, p.Start, p.Prior)
	if err == nil {
		p.Layout, p.Prior = l, nil
	}
	return err
}

func (v *visit) waitForLayout(err error) {
	e, t := v.track.file, v.track
	if !v.unchanged() {
		return
	}
	e.drained, e.waiting = true, ""
	switch text, ok := errors.AsType[undecided](err); {
	case !ok, v.final && text != "":
		e.refusal = err
	case text == "":
		t.pos.Seen = t.pos.At.Offset
	default:
		e.waiting = string(text)
	}
	if v.pos.Skip != t.pos.Skip {
		w := &window{offset: v.pos.tailStart(), data: v.pos.Tail}
		v.pos.Seen = t.pos.Seen
		part := &segment{key: t.key, pos: v.pos, head: v.content.read(v.pos.Start, v.pos.headEnd()), window: w, tailSize: v.tailSize}
		v.batch.end(part, v.pos.At)
		t.pos = v.pos
	}
}

// skip passes the whole lines that the file had at the source's first start.
func (v *visit) skip() {
	p := &v.pos
	l := p.Layout
	if l == nil {
		l = &layout{Encoding: v.source.format.encoding}
		if marked, ok := textfile.Marked(v.content.read(0, 3)); ok {
			l.Encoding = marked
		}
	}
	at := v.content.lastLineEnd(newSplitter(l.Encoding, l.LoneCR, chunkSize), l.Body, min(p.Skip, v.limit))
	if p.Layout != nil || at.Offset > 0 {
		v.content.jump(p, at, v.tailSize)
	}
	p.Skip, p.Seen = 0, v.limit
}

// window returns the bytes from a cursor on, after the tail before it. It is large
// enough for the scanner to get on, if the file lets it.
func (v *visit) window(s *scanner, from cursor) *window {
	e, c := v.track.file, v.content
	w := &window{offset: max(from.Offset-v.tailSize, 0)}
	for size := int64(chunkSize); ; size *= 4 {
		end := max(min(from.Offset+size, v.limit), from.Offset)
		if w.data = c.read(w.offset, end); int64(len(w.data)) != end-w.offset {
			if c.err == nil {
				c.err = errChanged
			}
			return w
		}
		last := end >= v.limit
		w.final, w.quiet = last && v.final, last && e.quiet()
		onlyNULsFollow := false
		if !last && bytes.HasSuffix(w.data, s.lines.nul) && s.layout.Encoding != textfile.Raw {
			if e.textAt < end {
				e.textAt = c.firstText(end, v.limit)
			}
			// The NULs are read again, in case the logger has written over them meanwhile.
			w.textFollows = e.textAt < v.limit && bytes.Equal(c.read(w.offset, end), w.data)
			onlyNULsFollow = e.textAt >= v.limit
			w.final = v.final && onlyNULsFollow
		}
		if _, at, ok := s.next(w, from); ok || at != from || last || onlyNULsFollow {
			return w
		}
	}
}

// noteRest says in the entry what waits behind the last whole row, and returns where that ends.
func (v *visit) noteRest(w *window, at cursor) int64 {
	rest := bytes.TrimRight(w.from(at), "\x00")
	v.track.file.waiting = ""
	if at.Within == atLimit || len(bytes.Trim(rest, "\x00\r\t "+dosEnd)) == 0 {
		return at.Offset
	}
	v.track.file.waiting = unendedLine(at.Lines + 1)
	return at.Offset + int64(len(rest))
}
