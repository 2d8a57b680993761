package web

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/edgepost/edgepost/app/internal/api"
)

// drainTime is how long the body of a refused request is still taken.
const drainTime = 2 * time.Second

// retryAfter holds the seconds after which a refused request may get through.
// A full quota or disk takes longer to clear than a busy server.
var retryAfter = map[int]string{http.StatusServiceUnavailable: "2", http.StatusInsufficientStorage: "10"}

// Reply is an answer other than JSON with status 200.
type Reply struct {
	Status int
	// Type is the media type. Header holds any further headers.
	Type   string
	Header http.Header
	// Body has Size bytes. If it is an [io.Closer], it is closed.
	Body io.Reader
	Size int64
}

// JSON returns a reply of text that [api.Encode] made.
func JSON(status int, text []byte) Reply {
	return Reply{Status: status, Type: "application/json", Body: bytes.NewReader(text), Size: int64(len(text))}
}

// OK is the outcome of a route that has nothing to report but err.
func OK(err error) (any, error) { return api.OK{OK: true}, err }

// serve handles a request that has been read, and sends its answer.
func (r *Request) serve(route *Route) error {
	leave, err := r.gate.Enter(r.Context(), route)
	if err != nil {
		return err
	}
	leave = sync.OnceFunc(leave)
	defer leave()
	v, err := route.Handle(r)
	if err != nil {
		return err
	}
	if s, ok := v.(Stream); ok {
		return r.stream(s)
	}
	leave()
	reply, ok := v.(Reply)
	if !ok {
		text, err := api.Encode(v)
		if err != nil {
			return err
		}
		reply = JSON(http.StatusOK, text)
	}
	r.send(reply)
	return nil
}

// refuse answers with the problem that err stands for.
func (r *Request) refuse(err error) {
	p := api.ProblemOf(err)
	text, _ := api.Encode(p) // strings and numbers always encode
	reply := JSON(p.Status, text)
	reply.Type = api.ProblemType
	if seconds, ok := retryAfter[p.Status]; ok {
		r.w.Header().Set("Retry-After", seconds)
	}
	// A node that is too busy has a better use for the connection.
	if r.unread || p.Status == http.StatusServiceUnavailable {
		r.w.Header().Set("Connection", "close")
	}
	r.send(reply)

	// Many clients read only after they have sent it all. If the connection
	// closed under them, they would report a broken pipe and not the cause.
	conn := http.NewResponseController(r.w)
	if conn.Flush() == nil && r.unread && conn.SetReadDeadline(time.Now().Add(drainTime)) == nil {
		r.gate.Expect()
		_, _ = io.Copy(io.Discard, r.Body)
	}
}

// send writes a reply. It gives up on a client that has gone or stopped reading,
// which can tell from Content-Length that its answer was cut short.
func (r *Request) send(reply Reply) {
	if c, ok := reply.Body.(io.Closer); ok {
		defer c.Close()
	}
	header := r.w.Header()
	maps.Copy(header, reply.Header)
	header.Set("Content-Type", reply.Type)
	header.Set("Content-Length", strconv.FormatInt(reply.Size, 10))
	r.w.WriteHeader(reply.Status)

	conn := http.NewResponseController(r.w)
	buf := make([]byte, min(reply.Size, step))
	for left := reply.Size; left > 0; {
		n, err := io.ReadFull(reply.Body, buf[:min(left, step)])
		if err != nil {
			return
		}
		_ = conn.SetWriteDeadline(time.Now().Add(Patience))
		if _, err := r.w.Write(buf[:n]); err != nil {
			return
		}
		left -= int64(n)
	}
}

// Stream is an answer of JSON lines with no set end. Each call of send passes
// its values on at once, and the first one, which may have none, sends the
// status 200. An error before that refuses the request.
type Stream func(send func(values ...any) error) error

func (r *Request) stream(s Stream) error {
	conn := http.NewResponseController(r.w)
	_ = conn.SetReadDeadline(time.Time{}) // it would end the request's context
	began := false
	err := s(func(values ...any) error {
		began = true
		r.w.Header().Set("Content-Type", "application/x-ndjson")
		for _, v := range values {
			text, err := api.Encode(v)
			if err != nil {
				return err
			}
			_ = conn.SetWriteDeadline(time.Now().Add(Patience * time.Duration(1+len(text)/step)))
			if _, err := r.w.Write(text); err != nil {
				return err
			}
		}
		// A quiet stream must not run into the deadline of its last line.
		defer func() { _ = conn.SetWriteDeadline(time.Time{}) }()
		return conn.Flush()
	})
	if began {
		return nil
	}
	return err
}
