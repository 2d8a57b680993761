package docs_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/edgepost/edgepost/internal/testkit/testlog"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
)

func receiveAlarm(w http.ResponseWriter, r *http.Request, verifier *standardwebhooks.Webhook, raiseOnce func(id string, body []byte)) {
	body, err := io.ReadAll(r.Body)
	if err != nil || verifier.Verify(body, r.Header) != nil {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	raiseOnce(r.Header.Get("Webhook-Id"), body)
}

func walkWebhooks(t *testing.T, r *reader) {
	testprog.Path(t, "openssl")
	l := newLaptop(t)
	var headers, bodies testlog.Buffer
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		secret := strings.TrimSpace(string(must(os.ReadFile(filepath.Join(l.dir, "webhook.secret")))))
		receiveAlarm(w, req, must(standardwebhooks.NewWebhook(secret)), func(_ string, body []byte) {
			_ = req.Header.WriteSubset(&headers, map[string]bool{"Content-Length": true, "User-Agent": true})
			_, _ = bodies.Write(body)
		})
	}))
	t.Cleanup(service.Close)
	l.swaps = append(l.swaps, "localhost:8080", service.Listener.Addr().String())
	l.write("hub.toml", l.local(r.next("toml")))
	expect(t, l.follow(r.next("sh")), `done on hub, in route alarms`)
	expect(t, bodies.String(), `^\{"level":4\.2\}$`)
	expectShown(t, strings.ReplaceAll(headers.String(), "\r", ""), r.next(""))
}
