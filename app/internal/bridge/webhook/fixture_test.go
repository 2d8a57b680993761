package webhook

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

const (
	secret      = "whsec_c2lnbmluZy1rZXktb2YtdGhlLXRlc3RzLTAxMjM0NTY="
	otherSecret = "whsec_YW5vdGhlci1rZXktb2YtdGhlLXRlc3Rz"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type request struct {
	header    http.Header
	uri, body string
}

func (r request) verify(secret string) error {
	verifier, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		return err
	}
	return verifier.Verify([]byte(r.body), r.header)
}

// receiver is a server that keeps its requests.
type receiver struct {
	server *httptest.Server
	mu     sync.Mutex
	got    []request
}

// newReceiver is yet to be started. A nil reply takes each request.
func newReceiver(t *testing.T, reply func(http.ResponseWriter, request)) *receiver {
	r := &receiver{}
	r.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, err := io.ReadAll(req.Body)
		if err != nil {
			return
		}
		got := request{req.Header, req.RequestURI, string(body)}
		r.add(got)
		if reply != nil {
			reply(w, got)
		}
	}))
	t.Cleanup(r.server.Close)
	return r
}

func receive(t *testing.T, reply func(http.ResponseWriter, request)) *receiver {
	r := newReceiver(t, reply)
	r.server.Start()
	return r
}

func (r *receiver) add(req request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.got = append(r.got, req)
}

func (r *receiver) requests() []request {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.got)
}

func (r *receiver) last() request {
	all := r.requests()
	return all[len(all)-1]
}

func (r *receiver) endpoint() bridge.Endpoint { return bridge.Endpoint{URL: r.server.URL} }

func open(t *testing.T, o Options) *Destination {
	t.Helper()
	d, err := New(o)
	must(t, err)
	t.Cleanup(func() { d.Close() })
	return d
}

// deliver returns what became of one message, as the frame would.
func deliver(t *testing.T, d *Destination, m inbox.Message) error {
	t.Helper()
	ctx := wait.Context(t)
	if err := d.Connect(ctx); err != nil {
		return inbox.Unavailable(err)
	}
	err := d.Deliver(ctx, []inbox.Message{m})
	if outcomes, ok := errors.AsType[inbox.Outcomes](err); ok {
		return outcomes[0]
	}
	return err
}

var sample = inbox.Message{Subject: "temp", IdempotencyKey: "k1", Data: []byte(`{"temp":21}`)}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("got the error %v, want one with %q", err, words)
	}
}
