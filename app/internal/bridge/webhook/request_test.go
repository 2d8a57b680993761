package webhook

import (
	"bufio"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/wire"
)

func TestARequestPassesTheStandardsOwnVerifierUnderEachSecret(t *testing.T) {
	t.Parallel()
	r := receive(t, nil)
	d := open(t, Options{Endpoint: r.endpoint(), Secret: secret + " " + otherSecret})
	for _, data := range []string{`{"a":1}`, "", "\x00\xff.\r\n"} {
		must(t, deliver(t, d, inbox.Message{IdempotencyKey: "k1", Data: []byte(data)}))
		req := r.last()
		must(t, req.verify(secret))
		must(t, req.verify(otherSecret))
		if req.body != data {
			t.Errorf("got the body %q, want %q", req.body, data)
		}
		req.body += " "
		wantError(t, req.verify(secret), "no matching signature")
	}
}

func TestARequestTellsOfItsMessage(t *testing.T) {
	t.Parallel()
	r := receive(t, nil)
	d := open(t, Options{Endpoint: r.endpoint(), Headers: map[string]string{"authorization": "Bearer ours"}})
	must(t, deliver(t, d, inbox.Message{
		ID: "order.1", IdempotencyKey: "k1", Sender: "n1", Subject: "n1.größe", Key: " a\r\nX-Admin: 100%", Version: 7,
		Committed: time.UnixMilli(1250), Time: time.Now(), Data: []byte("a;b"),
		Headers: map[string]string{
			"Authorization": "Bearer theirs", "Webhook-Id": "x", "odd name": "x\ny", "content-type": "text/csv", "traceparent": "00-1",
			wire.From: "n2", wire.ID: "ep.1",
		},
	}))
	got := r.last().header
	for name, want := range map[string]string{
		"Webhook-Id": "msg_k1", "Webhook-Timestamp": got.Get("Webhook-Timestamp"), "Authorization": "Bearer ours", "User-Agent": "edgepost",
		"Content-Type": "text/csv", "Content-Length": "3", "Traceparent": "00-1",
		"Edgepost-Id": "order.1", "Edgepost-From": "n1", "Edgepost-Subject": "n1.gr%C3%B6%C3%9Fe", "Edgepost-Key": "%20a%0D%0AX-Admin: 100%25",
		"Edgepost-Version": "7", "Edgepost-Time": "1970-01-01T00:00:01.250Z",
		"Edgepost-Header-Authorization": "Bearer theirs", "Edgepost-Header-Webhook-Id": "x", "Edgepost-Header-Odd%20name": "x%0Ay",
	} {
		if len(got[name]) != 1 || got[name][0] != want {
			t.Errorf("%s is %q, want %q", name, got[name], want)
		}
		delete(got, name)
	}
	if len(got) > 0 {
		t.Errorf("further headers: %v", got)
	}
}

func TestThePayloadDecidesTheContentTypeIfTheMessageHasNone(t *testing.T) {
	t.Parallel()
	for data, want := range map[string]string{
		`{"a":1}`: "application/json", "21.5 °C": "text/plain; charset=utf-8", "\xff": "application/octet-stream", "\x00\x01": "application/octet-stream",
	} {
		h, err := headersOf(inbox.Message{Data: []byte(data), Headers: map[string]string{"Content-Type": "nonsense"}})
		if err != nil || h.Get("Content-Type") != want {
			t.Errorf("%q got %q and %v, want %s", data, h.Get("Content-Type"), err, want)
		}
	}
}

func TestAMessageWithOversizedHeadersIsNotSent(t *testing.T) {
	t.Parallel()
	r := receive(t, nil)
	wantError(t, deliver(t, open(t, Options{Endpoint: r.endpoint()}), inbox.Message{Key: strings.Repeat("é", 3000)}), "may take 16384")
	if n := len(r.requests()); n > 0 {
		t.Fatalf("%d requests were made", n)
	}
}

func FuzzAMessagesTextArrivesUnchangedAndAddsNoHeader(f *testing.F) {
	f.Add("a b", " x\r\nHost: y\t")
	f.Add("é:%", "100%25\x00\xff")
	f.Fuzz(func(t *testing.T, name, value string) {
		h, err := headersOf(inbox.Message{Subject: value, Headers: map[string]string{"X" + name: value}})
		if err != nil {
			t.Skip()
		}
		var text strings.Builder
		must(t, h.Write(&text))
		req, err := http.ReadRequest(bufio.NewReader(strings.NewReader("POST / HTTP/1.1\r\n" + text.String() + "\r\n")))
		must(t, err)
		for _, field := range []string{"Edgepost-Subject", ownHeaderPrefix + "X" + escapeName(name)} {
			if got, err := url.PathUnescape(req.Header.Get(field)); err != nil || got != value || len(req.Header) != len(h) {
				t.Fatalf("%q arrived in %s as %q, among %v", value, field, got, req.Header)
			}
		}
	})
}

// checkingClock refuses the payload "bad", and a timestamp that is far from its own
// clock. That is ahead of this machine's by so much, and its Date by dateAhead.
func checkingClock(t *testing.T, ahead, dateAhead time.Duration) *receiver {
	return receive(t, func(w http.ResponseWriter, req request) {
		w.Header().Set("Date", time.Now().Add(dateAhead).UTC().Format(http.TimeFormat))
		seconds, _ := strconv.ParseInt(req.header.Get("Webhook-Timestamp"), 10, 64)
		if req.body == "bad" || time.Now().Add(ahead).Sub(time.Unix(seconds, 0)).Abs() > 5*time.Minute {
			w.WriteHeader(http.StatusBadRequest)
		}
	})
}

func TestAWrongClockHereCostsOneRequestAndNoAttempt(t *testing.T) {
	t.Parallel()
	for _, ahead := range []time.Duration{50 * 365 * 24 * time.Hour, -10 * time.Minute} {
		r := checkingClock(t, ahead, ahead)
		d := open(t, Options{Endpoint: r.endpoint(), Secret: secret})
		must(t, deliver(t, d, sample))
		must(t, deliver(t, d, sample))
		wantError(t, deliver(t, d, inbox.Message{Data: []byte("bad")}), "400")
		if n := len(r.requests()); n != 4 {
			t.Errorf("three messages took %d requests, want 4", n)
		}
	}
}

func TestAWrongDateInAnAnswerIsNotAdopted(t *testing.T) {
	t.Parallel()
	d := open(t, Options{Endpoint: checkingClock(t, 0, time.Hour).endpoint(), Secret: secret})
	wantError(t, deliver(t, d, inbox.Message{Data: []byte("bad")}), "400")
	must(t, deliver(t, d, sample))
}
