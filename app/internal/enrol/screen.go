package enrol

import (
	"bytes"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/wire"
)

// screen stands in the server's side of a node's connection, and hides the
// commands that are older than the node's enrolment.
//
// It cannot drop a delivery, since the node would ask for it again. It gives it a
// subject of edgepost's own, which no route of any release takes, though each notes
// the ID and so misses nothing. The subject keeps its length where it can, because
// the node and the server both count the bytes of a pull.
type screen struct {
	client   io.Writer
	past     *past
	prefixes [][]byte // of the subjects of the node's commands

	head    []byte // the line and headers that have come of the frame in hand
	line    int    // the length of that line, or 0 until it has ended
	headers int    // the length of its headers, if they must be read
	rest    int    // how many bytes follow the head, and pass unread
	out     []byte
}

// screen returns what a user's answers are written to.
func (g *gate) screen(client io.Writer, user string) io.Writer {
	node, _ := g.registry.node(user)
	if node.Past == nil || len(node.Past.Committed) == 0 {
		return client
	}
	fleet := g.layout.Fleet()
	return &screen{client: client, past: node.Past, prefixes: [][]byte{[]byte(fleet.To(user) + "."), []byte(fleet.To(wire.Everyone) + ".")}}
}

// Write takes the protocol in any pieces, and writes at most once for each.
func (s *screen) Write(p []byte) (int, error) {
	s.out = s.out[:0]
	for text := p; len(text) > 0; {
		if len(s.head) == 0 && s.rest > 0 {
			n := min(s.rest, len(text))
			s.out, text, s.rest = append(s.out, text[:n]...), text[n:], s.rest-n
			continue
		}
		text = text[s.gather(text):]
		if s.line > 0 && len(s.head) == s.line+s.headers {
			s.release()
		}
	}
	if len(s.out) == 0 {
		return len(p), nil
	}
	_, err := s.client.Write(s.out)
	return len(p), err
}

// gather adds to the head what belongs to it, and returns how many bytes that is.
func (s *screen) gather(text []byte) int {
	if s.line > 0 {
		n := min(s.line+s.headers-len(s.head), len(text))
		s.head = append(s.head, text[:n]...)
		return n
	}
	end := bytes.IndexByte(text, '\n')
	if end < 0 {
		s.head = append(s.head, text...)
		return len(text)
	}
	s.head = append(s.head, text[:end+1]...)
	s.line = len(s.head)
	s.headers, s.rest = s.measure(bytes.Fields(s.head))
	return end + 1
}

// measure reads "MSG subject sid [reply] total" and "HMSG subject sid [reply]
// headers total". Only a command's headers are worth reading.
func (s *screen) measure(words [][]byte) (headers, rest int) {
	if len(words) < 4 || string(words[0]) != "MSG" && string(words[0]) != "HMSG" {
		return 0, 0
	}
	total, _ := strconv.Atoi(string(words[len(words)-1])) // The hub's own server wrote it.
	for _, prefix := range s.prefixes {
		if rest, addressed := bytes.CutPrefix(words[1], prefix); addressed && string(words[0]) == "HMSG" && !isOwn(string(rest)) {
			headers, _ = strconv.Atoi(string(words[len(words)-2]))
		}
	}
	return headers, total - headers + len("\r\n")
}

// release passes the head on, under another subject if it is that of an old command.
func (s *screen) release() {
	head := s.head
	if s.headers > 0 {
		words := bytes.Fields(head[:s.line])
		if s.isOld(string(words[3]), head[s.line:]) {
			length := len(words[1])
			hidden := (wire.Own + "." + strings.Repeat("_", length))[:max(length, len(wire.Own))]
			head = bytes.Replace(head, append([]byte(" "), words[1]...), []byte(" "+hidden), 1)
		}
	}
	s.out = append(s.out, head...)
	s.head, s.line, s.headers = s.head[:0], 0, 0
}

func (s *screen) isOld(reply string, headers []byte) bool {
	_, value, _ := bytes.Cut(headers, []byte("\r\n"+wire.ID+":"))
	value, _, _ = bytes.Cut(value, []byte("\r\n"))
	id, ours := ids.Parse(string(bytes.TrimSpace(value)))
	return ours && s.past.Committed.covers(id) && !storedBefore(reply, s.past.Guessed)
}

// storedBefore reads when the stream stored a message from the reply subject of
// its delivery, which ends in that time and a count.
func storedBefore(reply string, t time.Time) bool {
	tokens := strings.Split(reply, ".")
	nanos, err := strconv.ParseInt(tokens[max(0, len(tokens)-2)], 10, 64)
	return err == nil && time.Unix(0, nanos).Before(t)
}
