package webhook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"time"

	"github.com/edgepost/edgepost/inbox"
)

// maxSkew is how far two clocks may differ before that can explain a refusal.
// Receivers commonly allow five minutes.
const maxSkew = time.Minute

// reading is the receiver's time, as it told it at a moment of this machine's monotonic clock.
type reading struct{ told, at time.Time }

// now is this machine's time if r is nil.
func (r *reading) now() time.Time {
	if r == nil {
		return time.Now()
	}
	return r.told.Add(time.Since(r.at))
}

// post sends a message. A receiver refuses a timestamp that is far from its own clock,
// so such a refusal is tried once more at the receiver's time. That time is kept only
// if it works, since the Date may have come from a proxy with a wrong clock.
func (d *Destination) post(ctx context.Context, m inbox.Message, timeout time.Duration) result {
	header, err := headersOf(m)
	if err != nil {
		return result{err: inbox.Permanent(err)}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	clock := d.receiverTime.Load()
	a, err := d.exchange(ctx, m, header, clock.now())
	if err == nil && len(d.login.keys) > 0 && a.mayBeAboutTime() && a.date.Sub(clock.now()).Abs() > maxSkew {
		clock = &reading{told: a.date, at: time.Now()}
		a, err = d.exchange(ctx, m, header, clock.now())
		if err == nil && a.succeeded() {
			d.receiverTime.Store(clock)
		}
	}
	switch {
	case err == nil:
		return a.judge(d.target.Host, d.login.redactor)
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		err = fmt.Errorf("no answer from %s within the timeout of %v", d.target.Host, timeout.Round(100*time.Millisecond))
	default:
		err = d.unreachable(err)
	}
	return result{err: err, outage: true}
}

// exchange makes one request. It uses no [http.Client], which would follow redirects,
// and put the URL into its errors.
func (d *Destination) exchange(ctx context.Context, m inbox.Message, about http.Header, now time.Time) (answer, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, d.target.String(), bytes.NewReader(m.Data))
	if err != nil {
		return answer{}, err
	}
	// With this entry, which is not sent, the transport tries again on a new connection
	// if the server has just closed the one that was idle.
	req.Header["Idempotency-Key"] = nil
	maps.Copy(req.Header, about)
	maps.Copy(req.Header, d.headers)
	if d.login.authorization != "" {
		req.Header.Set("Authorization", d.login.authorization)
	}
	d.login.keys.sign(req.Header, "msg_"+m.IdempotencyKey, now, m.Data)

	resp, err := d.transport.RoundTrip(req)
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	a := answerOf(resp)
	if resp.StatusCode >= http.StatusOK { // After 101 the body is the connection, which no context ends.
		defer time.AfterFunc(bodyTimeout, cancel).Stop()
		a.body, err = io.ReadAll(io.LimitReader(resp.Body, maxBody))
		a.partial = err != nil || len(a.body) == maxBody
	}
	return a, nil
}
