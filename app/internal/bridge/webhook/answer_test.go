package webhook

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

var eight = time.Date(2026, 1, 31, 8, 0, 0, 0, time.UTC)

func TestRetryAfterIsSecondsOrADateUpToAnHour(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]time.Duration{
		"120": 2 * time.Minute, "86400": time.Hour, "99999999999999999999999": time.Hour, "": 0, "-5": 0, "soon": 0,
		"Sat, 31 Jan 2026 08:00:30 GMT": 30 * time.Second, "Sat, 31 Jan 2026 07:00:00 GMT": 0, "Fri, 31 Dec 9999 00:00:00 GMT": time.Hour,
	} {
		if got := parseRetryAfter(text, eight); got != want {
			t.Errorf("%q gave %v, want %v", text, got, want)
		}
	}
}

func FuzzAnyAnswerGivesABoundedWaitAndOneShortLine(f *testing.F) {
	f.Add("12", "<p>a\r\n\x1b[1m\xff"+strings.Repeat("é", 300), true)
	f.Fuzz(func(t *testing.T, retryAfter, body string, html bool) {
		if wait := parseRetryAfter(retryAfter, eight); wait < 0 || wait > maxWait {
			t.Errorf("%q gave %v", retryAfter, wait)
		}
		got := answer{body: []byte(body), html: html}.excerpt(newRedactor("", nil))
		if len(got) > maxExcerpt+len(": ...") || !utf8.ValidString(got) || strings.ContainsFunc(got, unicode.IsControl) {
			t.Errorf("%q gave %q", body, got)
		}
	})
}

func TestARefusalGivesTheReceiversWordsWithoutOurSecrets(t *testing.T) {
	t.Parallel()
	for body, want := range map[string]string{
		"temp is\r\n  missing\n": "temp is missing",
		"<html><style>p {}</style><p>Cannot POST /in/ab-cd-ef/T0K%2FEN9xyz</p>": "Cannot POST (hidden)",
		`{"path":"\/in\/ab-cd-ef\/T0K\/EN9xyz"}`:                                `{"path":"\/in\/(hidden)\/T0K\/(hidden)"}`,
		"key q+u/ery1 or q%2Bu%2Fery1":                                          "key (hidden) or (hidden)",
		"token 12-34-56, login dXNlcjpwdw==, password pw":                       "token (hidden), login (hidden), password (hidden)",
		"cut" + strings.Repeat(" ", maxBody-len("cutab-cd")) + "ab-cd-ef":       "cut",
	} {
		r := receive(t, func(w http.ResponseWriter, _ request) {
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprint(w, body)
		})
		host := r.server.Listener.Addr().String()
		d := open(t, Options{
			Endpoint: bridge.Endpoint{URL: "http://user:pw@" + host + "/in/ab-cd-ef/T0K%2FEN9xyz?key=q%2Bu%2Fery1"},
			Headers:  map[string]string{"X-Key": "Token 12-34-56"},
		})
		if err := deliver(t, d, sample); fmt.Sprint(err) != host+" answered 400 Bad Request: "+want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAServerThatEchoesTheRequestLineShowsNoPath(t *testing.T) {
	t.Parallel()
	r := receive(t, func(w http.ResponseWriter, req request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprintf(conn, "POST %s HTTP/1.1\r\n\r\n", req.uri)
	})
	d := open(t, Options{Endpoint: bridge.Endpoint{URL: r.server.URL + "/T0KEN"}})
	wantError(t, deliver(t, d, sample), `malformed HTTP status code "(hidden)"`)
}

func TestASuccessWhoseBodyNeverEndsIsASuccess(t *testing.T) {
	t.Parallel()
	for _, pause := range []time.Duration{0, 20 * time.Millisecond} {
		r := receive(t, func(w http.ResponseWriter, _ request) {
			for end := time.Now().Add(wait.Patience / 4); http.NewResponseController(w).Flush() == nil; {
				if time.Now().After(end) {
					t.Error("the body is still being read")
					return
				}
				_, _ = io.WriteString(w, "and so on ")
				time.Sleep(pause)
			}
		})
		must(t, deliver(t, open(t, Options{Endpoint: r.endpoint()}), sample))
	}
}
