package logfile

import (
	"bytes"
)

// maxPadding is how far back from a position the NULs of a power cut are looked for.
const maxPadding = 16 << 20

// A cut says how much is left of what had been read of a file.
type cut struct {
	// resume is where the rows that have not been sent start.
	resume cursor
	// unsure is set if the cut lies before the tail, so that rows which were written
	// after it cannot be told from those that were sent.
	unsure bool
}

// findCut reports whether a file that no longer holds p has only lost its end, and is not
// a new file that begins alike. In doubt it is a new file, since a repeat is better than a
// loss. restarted is set if the power may have been off since p was stored.
func (c *content) findCut(p *position, restarted bool) (cut, bool) {
	if p.Layout == nil {
		return cut{}, false
	}
	lines := newSplitter(p.Layout.Encoding, p.Layout.LoneCR, chunkSize)
	now := c.read(p.tailStart(), p.At.Offset)
	same := 0
	for same < len(now) && now[same] == p.Tail[same] {
		same++
	}
	end := p.tailStart() + int64(same)
	// clean is set if the file itself shows where it was cut.
	clean, unsure := same == len(now) || lines.nulsAt(now[same:]) > 0, false
	// A few bytes may be the same by chance, so the tail counts only if a whole line is.
	if first := lines.indexEnd(p.Tail); p.tailStart() > p.Start && (first < 0 || same <= first) {
		var padded bool
		end, padded = c.lastPadding(lines, p)
		clean, unsure = padded, !padded
		if unsure && (!restarted || c.size >= p.At.Offset) {
			return cut{}, false
		}
	}
	body := p.Layout.Body
	resume := c.lastLineEnd(lines, body, end)
	headLeft := p.tailStart() <= p.Start || c.hasHead(p)
	mostLeft := (resume.Offset-body.Offset)*2 > p.At.Offset-body.Offset
	if same == len(p.Tail) || resume == body || !headLeft || !mostLeft && (!restarted || !clean) {
		return cut{}, false
	}
	// The start of a row that was sent whole must not be joined to the next one.
	if (clean || unsure) && end > resume.Offset {
		resume = cursor{Offset: end - (end-body.Offset)%int64(lines.unit), Lines: resume.Lines}
	}
	return cut{resume: resume, unsure: unsure}, true
}

// lastPadding returns where the last run of NULs before p starts, or else where the file ends.
func (c *content) lastPadding(lines splitter, p *position) (int64, bool) {
	end, inRun := min(c.size, p.At.Offset), false
	for floor := max(end-maxPadding, p.Start); end > floor && c.err == nil; {
		from := max(end-chunkSize, floor)
		data := c.read(from, end)
		if !inRun {
			last := bytes.LastIndex(data, lines.nul)
			data, inRun = data[:max(last, 0)], last >= 0
		}
		if text := bytes.TrimRight(data, "\x00"); len(text) > 0 {
			end = from + int64(len(text))
			return end + (end-p.Layout.Body.Offset)%int64(lines.unit), true
		}
		end = from
	}
	return c.size, false
}
