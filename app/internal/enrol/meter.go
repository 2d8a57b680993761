package enrol

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/edgepost/edgepost/app/internal/share"
	"github.com/edgepost/edgepost/internal/pack"
	"github.com/edgepost/edgepost/internal/streamctl"
	names "github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/wire"
)

// The meter holds each node to its share of the up stream. It takes a message
// that does not fit out of the connection, and has the server send the node an
// error in its place, as a stream would.
//
// No later message can overtake. A node sends a plain message only once the one
// before is acknowledged, or else in a batch or a pack that is numbered: the
// server ends a batch at a gap, and no hub unpacks past one.

// storeFailed is the server's code for a message that a stream cannot take at
// present. Every release of a node takes it for an outage, and tries again.
const storeFailed = 10077

var urgentHeader = []byte("\r\n" + wire.Urgent + ":")

// meter serves one connection.
type meter struct {
	ctx    context.Context // the gate's
	shares *share.Shares   // nil if nothing is counted
	stream string
	packs  string // starts the subjects of packs
	// node is empty for a client that is not enrolled, whose subjects say who sends.
	node string

	brokenBatch []byte // starts the reply subjects of the batch that was last refused
}

// meterFor returns a meter that counts nothing for a client that the server is
// about to turn away, which could otherwise use up the share of the node it names.
func (g *gate) meterFor(ctx context.Context, user, password string) *meter {
	m := &meter{ctx: ctx, node: user, stream: g.layout.UpStream, packs: pack.NewNames(g.layout.PackStream, g.layout.Pack, "").Subject()}
	if node, _ := g.registry.node(user); user == "" && g.open || node.takes(password) {
		m.shares = g.shares
	}
	return m
}

// forward passes on the rest of an operation, of which the line and the start of
// the payload were read, unless it is a message that does not fit.
func (m *meter) forward(w *bufio.Writer, r *bufio.Reader, line, start []byte, p payload) error {
	message, counts := m.measure(r, start, p)
	if counts && m.followsRefusal(p.reply) {
		_, err := r.Discard(p.rest)
		return err
	}
	if counts && !m.shares.Try(message) {
		// The room may depend on readers that take the messages before this one.
		if err := w.Flush(); err != nil {
			return err
		}
		if refusal := m.shares.Await(m.ctx, message); refusal != nil {
			return m.refuse(w, r, p, refusal)
		}
	}
	// The writer keeps a failure, and returns it again.
	_, _ = w.Write(line)
	if _, err := w.Write(start); err != nil {
		return err
	}
	err := pass(w, r, p.rest)
	if err == nil && counts {
		m.shares.Count(message)
	}
	return err
}

// measure reports whether an operation adds to a node's share, and how much.
func (m *meter) measure(r *bufio.Reader, start []byte, p payload) (message share.Message, counts bool) {
	if m.shares == nil || len(p.subject) == 0 {
		return message, false
	}
	batch, op := batchOf(p.reply)
	if batch != nil && op > '2' {
		return message, false // It ends or probes a batch, and is not stored.
	}
	subject := string(p.subject)
	if node, packed := strings.CutPrefix(subject, m.packs); packed {
		first, _ := r.Peek(min(p.rest, pack.MaxHead)) // A failure shows again at the next read.
		head := pack.Claimed(first)
		message = share.Message{Node: node, Size: int64(head.Size), Pack: true, StartsRun: head.N == 1}
		counts = names.CheckName(node) == nil
	} else {
		node, receipt := m.shares.Sender(subject)
		urgent := receipt || bytes.Contains(start[:p.headers], urgentHeader)
		message = share.Message{Node: node, Size: streamctl.SizeOf(len(subject), p.total), Urgent: urgent}
		counts = node != ""
	}
	if m.node == "" {
		// A client that asks for no answer is no node, and could not hear of a refusal.
		return message, counts && len(p.reply) > 0
	}
	return message, counts && message.Node == m.node // The server denies it any other.
}

// batchOf reads a reply subject that ends in .fail.<number>.<op>.$FI, and returns
// the part that is the same throughout the batch, or nil.
func batchOf(reply []byte) (batch []byte, op byte) {
	rest, ok := bytes.CutSuffix(reply, []byte(".$FI"))
	mode := bytes.LastIndex(rest, []byte(".fail."))
	if !ok || mode < 0 {
		return nil, 0
	}
	return rest[:mode], rest[len(rest)-1]
}

// followsRefusal reports whether a message belongs to a batch that was refused.
// The server would drop it too, but answer each such message over the node's link.
func (m *meter) followsRefusal(reply []byte) bool {
	batch, _ := batchOf(reply)
	return batch != nil && bytes.Equal(batch, m.brokenBatch)
}

// refuse publishes the error on the message's reply subject, as if the client
// did. The server so takes it after the subscription that awaits it.
func (m *meter) refuse(w *bufio.Writer, r *bufio.Reader, p payload, refusal *share.Refusal) error {
	if _, err := r.Discard(p.rest); err != nil || len(p.reply) == 0 {
		return err
	}
	batch, _ := batchOf(p.reply)
	m.brokenBatch = bytes.Clone(batch)
	type failure struct {
		Status      int    `json:"code"`
		Code        int    `json:"err_code"`
		Description string `json:"description"`
		Notice      string `json:"edgepost_notice"`
	}
	reason := refusal.Reason
	if refusal.Full {
		reason = "maximum bytes exceeded: " + reason // the server's own words, which clients know
	}
	answer, _ := json.Marshal(struct { // Text and numbers cannot fail.
		Error  failure `json:"error"`
		Stream string  `json:"stream"`
	}{failure{503, storeFailed, reason, refusal.Notice}, m.stream})
	_, err := fmt.Fprintf(w, "PUB %s %d\r\n%s\r\n", p.reply, len(answer), answer)
	return err
}

// parseAnyLine reads a line of a client that is not enrolled, in each spelling
// that the server takes. What is malformed goes on to the server, which says so.
func parseAnyLine(line []byte) (p payload) {
	fields := bytes.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' || r == '\r' || r == '\n' })
	sizes := 1
	switch {
	case len(fields) > 3 && bytes.EqualFold(fields[0], []byte("HPUB")):
		sizes = 2
	case len(fields) < 3 || !bytes.EqualFold(fields[0], []byte("PUB")):
		return payload{}
	}
	total, err := strconv.ParseUint(string(fields[len(fields)-1]), 10, 29)
	if err != nil {
		return payload{}
	}
	p.subject, p.total = fields[1], int(total)
	if len(fields) > 2+sizes {
		p.reply = fields[2]
	}
	if headers, err := strconv.Atoi(string(fields[len(fields)-2])); sizes == 2 && err == nil {
		p.headers = max(min(headers, p.total, maxInspected), 0)
	}
	p.inspect, p.rest = p.headers, p.total-p.headers+len("\r\n")
	return p
}
