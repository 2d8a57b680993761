package webhook

import (
	"log/slog"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/app/internal/bridge/bridgetest"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

func TestAWebhookKeepsTheRulesOfEveryDestination(t *testing.T) {
	t.Parallel()
	bridgetest.Destination(t, func(t *testing.T) bridgetest.Target {
		var refused atomic.Value
		taken := &receiver{}
		r := receive(t, func(w http.ResponseWriter, req request) {
			if err := req.verify(secret); err != nil {
				t.Errorf("message %s: %v", req.body, err)
			}
			if req.body == refused.Load() {
				http.Error(w, "cannot POST "+req.uri+" as "+req.header.Get("X-Api-Key"), http.StatusUnprocessableEntity)
				return
			}
			taken.add(req)
		})
		return bridgetest.Target{
			Addr: r.server.Listener.Addr().String(), Promise: bridgetest.StableID, OrderByKey: true,
			Secrets: []string{"pa55word", "pathT0KEN", "queryT0KEN", "headerT0KEN", secret[len("whsec_"):]},
			Open: func(addr string) (bridge.Destination, error) {
				return New(Options{
					Endpoint: bridge.Endpoint{URL: "http://user:pa55word@" + addr + "/in/pathT0KEN?key=queryT0KEN"},
					Secret:   secret, Headers: map[string]string{"X-Api-Key": "headerT0KEN"},
				})
			},
			Effects: func() (effects []bridgetest.Effect) {
				for _, req := range taken.requests() {
					effects = append(effects, bridgetest.Effect{Data: req.body, ID: req.header.Get("Webhook-Id")})
				}
				return effects
			},
			Refuse: func(m *outbox.Message) func() {
				refused.Store(string(m.Data))
				return func() { refused.Store("") }
			},
		}
	})
}

// runRoute gives a message to a new inbox with a route to r, and returns the route's status.
func runRoute(t *testing.T, name string, r *receiver, route inbox.Route, m transport.Message) (status func() inbox.RouteStatus) {
	t.Helper()
	db, log := testdb.New(t, "bolt"), slog.New(slog.DiscardHandler)
	in, err := inbox.New(db, nil, inbox.Config{Name: name, Logger: log})
	must(t, err)
	route.Name, route.Subject, route.Local = "out", ">", true
	must(t, in.HandleBatch(route, bridge.NewRoute("out", open(t, Options{Endpoint: r.endpoint()}), log).Deliver))
	must(t, db.Update(t.Context(), func(tx store.Data) error { return in.Deliver(t.Context(), tx, m) }))
	wait.Run(t, in.Run)
	return func() inbox.RouteStatus {
		s, err := in.Status(t.Context())
		must(t, err)
		return s.Routes["out"]
	}
}

func TestTheIDOutlivesTheStoreAndTellsSendersApart(t *testing.T) {
	t.Parallel()
	r := receive(t, nil)
	var ids []string
	for _, sender := range []string{"n1", "n1", "n2"} {
		status := runRoute(t, sender, r, inbox.Route{}, transport.Message{Subject: "paid", Headers: map[string]string{wire.Event: "order.1"}})
		wait.Until(t, "the message is done", func() bool { return status().Done == 1 })
		ids = append(ids, r.last().header.Get("Webhook-Id"))
	}
	if ids[0] != ids[1] || ids[0] == ids[2] || !regexp.MustCompile(`^msg_[0-9a-f]{32}$`).MatchString(ids[0]) {
		t.Fatalf("one event from n1, n1 with a new store, and n2 got the IDs %q", ids)
	}
}

func TestEachStatusIsASuccessAnOutageOrTheMessagesOwn(t *testing.T) {
	t.Parallel()
	for want, codes := range map[string][]int{
		"done":   {200, 202, 204},
		"outage": {301, 302, 307, 308, 401, 403, 407, 408, 410, 429, 502, 503, 504, 511, 522},
		"dead":   {400, 404, 409, 413, 422, 500},
	} {
		for _, code := range codes {
			t.Run(strconv.Itoa(code), func(t *testing.T) {
				t.Parallel()
				r := receive(t, func(w http.ResponseWriter, _ request) {
					w.Header().Set("Location", "/elsewhere")
					w.WriteHeader(code)
				})
				status := runRoute(t, "n1", r, inbox.Route{MaxAttempts: 1}, transport.Message{Subject: "temp"})
				var s inbox.RouteStatus
				wait.Until(t, "the message has an outcome", func() bool {
					s = status()
					return s.Done+s.Dead > 0 || strings.Contains(s.Stalled, "answered")
				})
				got := map[string]bool{"done": s.Done == 1, "dead": s.Dead == 1, "outage": s.Dead == 0 && strings.Contains(s.Stalled, "answered "+strconv.Itoa(code))}
				if !got[want] || slices.ContainsFunc(r.requests(), func(req request) bool { return req.uri != "/" }) {
					t.Fatalf("want %s and no redirect, got %+v after %v", want, s, r.requests())
				}
			})
		}
	}
}

func TestRetryAfterDelaysTheNextRequest(t *testing.T) {
	t.Parallel()
	for _, code := range []int{http.StatusTooManyRequests, http.StatusConflict} {
		t.Run(strconv.Itoa(code), func(t *testing.T) {
			t.Parallel()
			var first atomic.Pointer[time.Time]
			r := receive(t, func(w http.ResponseWriter, _ request) {
				if first.CompareAndSwap(nil, new(time.Now())) {
					// The receiver's clock is years behind.
					w.Header().Set("Date", "Mon, 01 Jan 2001 08:00:00 GMT")
					w.Header().Set("Retry-After", "Mon, 01 Jan 2001 08:00:01 GMT")
					w.WriteHeader(code)
				} else if waited := time.Since(*first.Load()); waited < time.Second {
					t.Errorf("the next request came after %v", waited)
				}
			})
			status := runRoute(t, "n1", r, inbox.Route{Backoff: time.Millisecond}, transport.Message{Subject: "temp"})
			wait.Until(t, "the message is done", func() bool { return status().Done == 1 })
		})
	}
}
