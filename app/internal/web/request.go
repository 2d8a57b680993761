package web

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/store"
)

// SmallBody is the limit for a route whose body is a few fields.
const SmallBody = 64 << 10

// A client has Patience for each step bytes of a body, in either direction.
const (
	Patience = 20 * time.Second
	step     = 32 << 10
)

// Request is one that was admitted, and read to its end.
type Request struct {
	*http.Request
	Params Params
	// Data is the body.
	Data []byte

	w      http.ResponseWriter
	unread bool // some of the body may be yet to come
	gate   Gate
	room   *room
	held   int64 // of the room
}

// Decode reads the body as JSON into the struct at v; see [Decode].
func (r *Request) Decode(v any) error { return Decode(r.Data, v) }

// readBody pays no heed to Content-Type, which curl sets to that of a form.
func (r *Request) readBody(limit int64) error {
	if enc := r.Header.Get("Content-Encoding"); enc != "" && !strings.EqualFold(enc, "identity") {
		return api.NewProblem(http.StatusUnsupportedMediaType, fmt.Sprintf("Content-Encoding %.40q is not supported: send the body as it is", enc))
	}
	if !r.unread {
		return nil
	}
	if limit > 0 {
		return r.readUpTo(limit)
	}
	if err := r.readUpTo(SmallBody); err != nil {
		return err
	}
	// Some clients cannot post nothing. Any more would be meant, and ignored.
	if text := string(bytes.TrimSpace(r.Data)); text != "" && text != "{}" && text != "null" {
		return fmt.Errorf("%w request: this route takes no body; its settings are query parameters", store.ErrInvalid)
	}
	return nil
}

func (r *Request) readUpTo(limit int64) error {
	if r.ContentLength > limit {
		return fmt.Errorf("request %w: its body has %d bytes, and the limit is %d", store.ErrTooLarge, r.ContentLength, limit)
	}
	// A mere promise of bytes gets no memory.
	body := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), step)+bytes.MinRead))
	conn := http.NewResponseController(r.w)
	for {
		if body.Len() > SmallBody && r.held == 0 {
			need := limit
			if r.ContentLength > 0 {
				need = r.ContentLength
			}
			var err error
			if r.held, err = r.room.take(r.Context(), need); err != nil {
				return err
			}
			// The room is taken, so one allocation can stand in for many.
			body.Grow(max(int(r.ContentLength)-body.Len(), 0) + bytes.MinRead)
		}
		r.gate.Expect()
		_ = conn.SetReadDeadline(time.Now().Add(Patience)) // a writer that cannot has its own limits
		_, err := io.CopyN(body, r.Body, step)
		switch {
		case int64(body.Len()) > limit:
			return fmt.Errorf("request %w: its body is over the limit of %d bytes", store.ErrTooLarge, limit)
		case errors.Is(err, io.EOF):
			_ = conn.SetReadDeadline(time.Time{})
			r.Data, r.unread = body.Bytes(), false
			return nil
		case errors.Is(err, os.ErrDeadlineExceeded):
			return api.NewProblem(http.StatusRequestTimeout, fmt.Sprintf("the body came too slowly: after %d bytes, the next %d did not come within %v", body.Len(), step, Patience))
		case err != nil:
			return fmt.Errorf("%w request: its body broke off after %d bytes: %w", store.ErrInvalid, body.Len(), err)
		}
	}
}
