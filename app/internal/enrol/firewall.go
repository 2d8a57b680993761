package enrol

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/edgepost/edgepost/internal/wire"
)

// NATS checks the subject that a client publishes on, but not those that it
// has the server answer on. A node could ask for an acknowledgement on
// down.all.reboot, and the stream would store that as a command. The firewall
// closes that gap: it reads what a node sends, and passes on only what sends
// answers to the node's own inbox.

// errForbidden ends a node's connection.
var errForbidden = errors.New("not allowed for a node")

// maxInspected bounds headers and API requests, which the firewall reads whole.
const maxInspected = 1 << 17

// firewall copies a client's side of the protocol from r to w, through the meter, in strides.
// A client that is not enrolled is only metered.
func firewall(w *bufio.Writer, r *bufio.Reader, m *meter, pace *strider) error {
	inbox := []byte(wire.ReplyPrefix(m.node) + ".")
	var line, held []byte
	for {
		read, err := r.ReadSlice('\n')
		if err != nil {
			return err
		}
		line = append(line[:0], read...) // The next read overwrites the original.
		var p payload
		if m.node == "" {
			p = parseAnyLine(line)
		} else if p, err = parseLine(line, inbox); err != nil {
			return err
		}
		held = append(held[:0], make([]byte, p.inspect)...)
		if _, err := io.ReadFull(r, held); err != nil {
			return err
		}
		if m.node != "" {
			if err := errors.Join(checkHeaders(held[:p.headers]), checkRequest(held[p.headers:], m.node)); err != nil {
				return err
			}
		}
		if err := m.forward(w, r, line, held, p); err != nil {
			return err
		}
		if err := pace.step(w, p); err != nil {
			return err
		}
	}
}

// pass copies n bytes without holding more than a buffer of them.
func pass(w *bufio.Writer, r *bufio.Reader, n int) error {
	for n > 0 {
		if _, err := r.Peek(1); err != nil {
			return err
		}
		part, _ := r.Peek(min(n, r.Buffered())) // cannot fail
		if _, err := w.Write(part); err != nil {
			return err
		}
		passed, _ := r.Discard(len(part))
		n -= passed
	}
	return nil
}

// payload says what follows a line: first inspect bytes, of which the first
// are headers, and then the rest.
type payload struct {
	headers, inspect, rest int

	// These are set for a publish. The total includes the headers.
	subject, reply []byte
	total          int
}

// parseLine takes only the plain spelling of each operation, so that the
// server cannot read a line differently.
func parseLine(line, inbox []byte) (payload, error) {
	line, ended := bytes.CutSuffix(line, []byte("\r\n"))
	if !ended || bytes.ContainsFunc(line, func(r rune) bool { return r < ' ' }) {
		return payload{}, fmt.Errorf("a control character in a line is %w", errForbidden)
	}
	op, args, _ := bytes.Cut(line, []byte(" "))
	switch string(op) {
	case "PING", "PONG", "SUB", "UNSUB":
		return payload{}, nil
	case "PUB":
		return parsePublish(args, inbox, false)
	case "HPUB":
		return parsePublish(args, inbox, true)
	}
	return payload{}, fmt.Errorf("the operation %.20q is %w", op, errForbidden)
}

// parsePublish reads "subject [reply] [headers] total".
func parsePublish(args, inbox []byte, hasHeaders bool) (p payload, err error) {
	cutSize := func() int {
		i := bytes.LastIndexByte(args, ' ')
		size, sizeErr := strconv.ParseUint(string(args[i+1:]), 10, 29)
		args, err = args[:max(0, i)], errors.Join(err, sizeErr)
		return int(size)
	}
	total := cutSize()
	if hasHeaders {
		p.headers = cutSize()
	}
	subject, reply, replies := bytes.Cut(args, []byte(" "))
	p.subject, p.reply, p.total, p.inspect = subject, reply, total, p.headers
	if bytes.HasPrefix(subject, []byte("$")) {
		p.inspect = total
	}
	p.rest = total - p.inspect + len("\r\n")
	switch {
	case err != nil || len(subject) == 0 || p.headers > total || p.inspect > maxInspected:
		return p, fmt.Errorf("a malformed publish is %w", errForbidden)
	case replies && (!bytes.HasPrefix(reply, inbox) || bytes.ContainsRune(reply, ' ')):
		return p, fmt.Errorf("an answer on %.80q is %w", reply, errForbidden)
	}
	return p, nil
}

// checkHeaders refuses those by which the server would trace, schedule or
// remove messages.
func checkHeaders(block []byte) error {
	const prefix = "nats-"
	for line := range bytes.Lines(block) {
		name, _, _ := bytes.Cut(bytes.TrimSpace(line), []byte(":"))
		if len(name) >= len(prefix) && strings.EqualFold(string(name[:len(prefix)]), prefix) && string(name) != wire.ID {
			return fmt.Errorf("the header %.80q is %w", name, errForbidden)
		}
	}
	return nil
}

// checkRequest refuses a consumer that pushes to a subject, and a list of the
// subjects that other nodes have used. A node may count its own packs.
func checkRequest(body []byte, node string) error {
	if len(body) == 0 {
		return nil
	}
	var request struct {
		Config   server.ConsumerConfig `json:"config"`
		Subjects string                `json:"subjects_filter"`
	}
	err := json.Unmarshal(body, &request)
	word, rest, _ := strings.Cut(request.Subjects, ".")
	own := rest == node && !strings.ContainsAny(word, "*>")
	if err != nil || request.Config.DeliverSubject != "" || request.Subjects != "" && !own {
		return fmt.Errorf("this request to JetStream is %w", errForbidden)
	}
	return nil
}
