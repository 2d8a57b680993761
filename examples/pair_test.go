package examples_test

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/wire"
)

func TestEachOrderGetsOneSMSThroughAnOutageARepeatAndACrash(t *testing.T) {
	t.Parallel()
	buildPair(t)
	server, dir := natstest.Start(t, natstest.Options{}), t.TempDir()
	orders := func(phones, wait string) string {
		return run(t, phones, filepath.Join(bin, "orders"), "-nats", server.URL(), "-db", filepath.Join(dir, "orders.db"), "-wait", wait)
	}
	server.Stop()
	if out := orders("555-0101\n555-0102\n", "100ms"); !strings.HasPrefix(out, "order 1 is placed\norder 2 is placed\nthe rest is kept") {
		t.Fatalf("with no server, orders said:\n%s", out)
	}
	server.Restart()
	same(t, orders("", "50s"), "")
	// The suffix gets the repeat past the broker's own duplicate window.
	repeat := server.Messages("ORDERS")[0].Message
	repeat.Headers[wire.ID] += ".r1"
	server.Publish(repeat)
	same(t, orders("555-0103\n", "50s"), "order 3 is placed\n")

	type sms struct{ key, text string }
	posted := make(chan sms, 10)
	gateway := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		posted <- sms{r.Header.Get("Idempotency-Key"), r.FormValue("to") + " " + r.FormValue("text")}
		if r.URL.Path == "/hang" {
			<-r.Context().Done()
		}
	}))
	t.Cleanup(gateway.Close)
	startSMS := func(path string) (kill func()) {
		return start(t, filepath.Join(bin, "sms"), "-nats", server.URL(), "-db", filepath.Join(dir, "sms.db"), "-gateway", gateway.URL+path)
	}
	next := func() (s sms) {
		select {
		case s = <-posted:
		case <-time.After(time.Minute):
			t.Fatal("gave up waiting for an SMS")
		}
		return s
	}

	kill := startSMS("/hang")
	unanswered := next()
	kill()
	startSMS("/")
	sent := map[string]string{}
	for range 3 {
		s := next()
		sent[s.text] = s.key
	}
	one, two, three := sent["555-0101 Thank you for order 1."], sent["555-0102 Thank you for order 2."], sent["555-0103 Thank you for order 3."]
	if one == "" || two == "" || three == "" || one == two || two == three || one != unanswered.key {
		t.Fatalf("the gateway got %q, and after the crash %q", unanswered, sent)
	}
}
