package httpapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/web"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

const (
	// linkWait is how long a tail gives a link that is down to come up.
	linkWait = 3 * time.Second
	// tailPause lies between a failed read and the next.
	tailPause = 500 * time.Millisecond
)

// Tail is what GET /v1/tail reads.
type Tail struct {
	Link transport.Link
	// Filter returns the filter for the subject that was asked for, or for "".
	Filter func(subject string) string
}

func (h *handler[Tx]) tail(r *web.Request) (any, error) {
	asked, last := r.Params.Text("subject"), uint64(10)
	if r.Params.Text("last") != "" {
		last = r.Params.Uint("last")
	}
	switch err := subject.CheckFilter(cmp.Or(asked, ">")); {
	case r.Params.Err() != nil:
		return nil, r.Params.Err()
	case err != nil:
		return nil, fmt.Errorf("%w subject: %w", store.ErrInvalid, err)
	case last > api.MaxPage:
		return nil, fmt.Errorf("%w: last is %d, and the limit is %d", store.ErrInvalid, last, api.MaxPage)
	case h.opts.Tail.Link == nil:
		return nil, fmt.Errorf("%w: the node has no link, so there is no stream to read; \"edgepost outbox ls\" lists what it holds", store.ErrConflict)
	}
	q := transport.Query{Filter: h.opts.Tail.Filter(asked), StartLast: int(last), StartNew: last == 0, AllowOmitted: true}
	return web.Stream(func(send func(...any) error) error { return follow(r.Context(), h.opts.Tail.Link, q, send) }), nil
}

// follow sends the stream's messages to a client. It fails if the first read does.
// After that it outlasts outages, tells of each cause once, and resumes at its position.
func follow(ctx context.Context, link transport.Link, q transport.Query, send func(...any) error) error {
	var began bool
	var told string
	var gone error
	accept := func(b transport.Batch) error {
		lines := make([]any, len(b.Messages))
		for i, m := range b.Messages {
			lines[i] = api.Tailed{
				Seq: m.Seq, Time: m.Time, Committed: wire.TimeOf(m.Headers),
				Subject: m.Subject, Headers: m.Headers, Payload: api.PayloadOf(m.Data),
			}
		}
		began, told, q = true, "", transport.Query{Filter: q.Filter, After: b.Position, AllowOmitted: true}
		gone = send(lines...)
		return gone
	}
	for {
		session, err := awaitSession(ctx, link)
		if err == nil {
			err = session.Read(ctx, q, accept)
		}
		switch {
		case gone != nil || ctx.Err() != nil:
			return cmp.Or(gone, ctx.Err())
		case !began:
			return api.NewProblem(http.StatusServiceUnavailable, "read the stream: "+err.Error())
		case told != err.Error():
			told = err.Error()
			if err := send(api.Tailed{Error: told}); err != nil {
				return err
			}
		}
		backoff.Sleep(ctx, tailPause)
	}
}

func awaitSession(ctx context.Context, link transport.Link) (transport.Session, error) {
	ctx, cancel := context.WithTimeout(ctx, linkWait)
	defer cancel()
	session, err := link.Session(ctx)
	if !errors.Is(err, context.DeadlineExceeded) {
		return session, err
	}
	if cause := link.State().Err; cause != nil {
		return nil, fmt.Errorf("%w: %w", transport.ErrDown, cause)
	}
	return nil, transport.ErrDown
}
