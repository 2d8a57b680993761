package web_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/web"
	"github.com/edgepost/edgepost/store"
)

func echo(g web.Guard) *web.Mux {
	handle := func(r *web.Request) (any, error) { return string(r.Data), nil }
	return &web.Mux{Guard: g, Routes: []web.Route{
		{Method: "GET", Path: "/echo", Handle: handle},
		{Method: "POST", Path: "/echo", MaxBody: 1 << 20, Handle: handle},
	}}
}

func TestTheGuardJudgesAddressHostAndOrigin(t *testing.T) {
	t.Parallel()
	loopback, network, unix := &net.TCPAddr{IP: net.IPv6loopback}, &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)}, &net.UnixAddr{}
	token := web.Guard{Token: "t"}
	for _, c := range []struct {
		guard   web.Guard
		on      net.Addr
		request string
		headers []string
		want    int
	}{
		{on: loopback, request: "POST LocalHost.:1", want: 200},
		{on: loopback, request: "HEAD [::1]:1", want: 200},
		{on: loopback, request: "GET localhost.other.example", want: 403},
		{on: loopback, request: "GET 127.0.0.1.other.example", want: 403},
		{on: loopback, request: "GET other.example", headers: []string{"Sec-Fetch-Site: same-origin"}, want: 403},
		{on: unix, request: "GET anything", want: 200},

		{on: loopback, request: "POST localhost:1", headers: []string{"Origin: http://localhost:1"}, want: 200},
		{on: loopback, request: "POST localhost:1", headers: []string{"Origin: http://localhost:2"}, want: 403},
		{on: loopback, request: "POST localhost:1", headers: []string{"Origin: null"}, want: 403},
		{on: loopback, request: "OPTIONS localhost:1", headers: []string{"Origin: http://other.example"}, want: 403},
		{on: loopback, request: "GET localhost", headers: []string{"Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: script"}, want: 403},
		{on: loopback, request: "GET localhost", headers: []string{"Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"}, want: 200},
		{on: loopback, request: "POST localhost", headers: []string{"Sec-Fetch-Site: same-site", "Sec-Fetch-Dest: document"}, want: 403},

		{on: network, request: "GET 192.0.2.1", want: 403},
		{on: network, request: "GET localhost", want: 403},
		{on: network, guard: web.Guard{AllowRemote: true}, request: "GET 192.0.2.1", want: 200},
		{on: network, guard: web.Guard{AllowRemote: true}, request: "GET other.example", want: 403},
		{on: network, guard: token, request: "GET till.example", want: 401},
		{on: network, guard: token, request: "GET till.example", headers: []string{"Authorization: bearer t"}, want: 200},
		{on: network, guard: web.Guard{Token: "t", Hosts: []string{"till.example"}}, request: "GET other.example", headers: []string{"Authorization: Bearer t"}, want: 403},
	} {
		method, host, _ := strings.Cut(c.request, " ")
		req := httptest.NewRequestWithContext(context.WithValue(t.Context(), http.LocalAddrContextKey, c.on), method, "/echo", nil)
		req.Host = host
		for _, h := range c.headers {
			name, value, _ := strings.Cut(h, ": ")
			req.Header.Set(name, value)
		}
		w := httptest.NewRecorder()
		echo(c.guard).ServeHTTP(w, req)
		if w.Code != c.want {
			t.Errorf("%+v: %d %s", c, w.Code, w.Body)
		}
	}
}

// pipes is a listener in memory, so that a test's clock can stand in for the real one.
type pipes chan net.Conn

func (p pipes) Close() error   { close(p); return nil }
func (p pipes) Addr() net.Addr { return &net.UnixAddr{} }
func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func TestAClientMayBeSlowButMayNotStall(t *testing.T) {
	t.Parallel()
	const steps = 4
	for name, c := range map[string]struct {
		sendPause, readPause time.Duration
		want                 string
	}{
		"slow":           {web.Patience - time.Second, web.Patience - time.Second, `x"`},
		"stalled sender": {web.Patience + time.Second, 0, `"status":408`},
		"stalled reader": {0, web.Patience + time.Second, ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			listener, server := make(pipes), &http.Server{Handler: echo(web.Guard{})}
			go func() { _ = server.Serve(listener) }()
			near, far := net.Pipe()
			listener <- far
			go func() {
				fmt.Fprintf(near, "POST /echo HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: %d\r\n\r\n", steps<<15)
				for range steps {
					time.Sleep(c.sendPause)
					fmt.Fprint(near, strings.Repeat("x", 1<<15))
				}
			}()
			time.Sleep(c.readPause)
			got, _ := io.ReadAll(near)
			if !strings.Contains(string(got), c.want) || c.want == "" && len(got) > 0 {
				t.Errorf("%s: got %d bytes: %.300q", name, len(got), got)
			}
			server.Close()
			time.Sleep(time.Hour) // for the sender to end
		})
	}
}

func TestLargeBodiesTakeTurnsAndSmallOnesPass(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const large, fitting = 1 << 20, 64
		finish := make(chan struct{})
		var inside atomic.Int64
		mux := &web.Mux{Guard: web.Guard{AllowRemote: true}, Routes: []web.Route{{Method: "POST", Path: "/", MaxBody: large, Handle: func(r *web.Request) (any, error) {
			if len(r.Data) == large {
				inside.Add(1)
				<-finish
			}
			return "", nil
		}}}}
		zeros := make([]byte, large)
		post := func(size, want int) {
			w := httptest.NewRecorder()
			mux.ServeHTTP(w, httptest.NewRequest("POST", "http://localhost/", bytes.NewReader(zeros[:size])))
			if w.Code != want {
				t.Errorf("a body of %d bytes got %d, want %d: %s", size, w.Code, want, w.Body)
			}
		}
		for range fitting {
			go post(large, http.StatusOK)
		}
		synctest.Wait()
		post(web.SmallBody, http.StatusOK)
		post(large, http.StatusServiceUnavailable)
		go post(large, http.StatusOK)
		synctest.Wait()
		if inside.Load() != fitting {
			t.Errorf("%d large bodies are held at once, want %d", inside.Load(), fitting)
		}
		close(finish)
		synctest.Wait()
		if inside.Load() != fitting+1 {
			t.Error("the one that waited did not get its turn")
		}
	})
}

func TestAPanicIsAnsweredAsAProblemAndPassedOn(t *testing.T) {
	t.Parallel()
	mux := &web.Mux{Routes: []web.Route{{Method: "GET", Path: "/", Handle: func(*web.Request) (any, error) { panic("bug") }}}}
	w := httptest.NewRecorder()
	defer func() {
		if p := recover(); p != "bug" || w.Code != 500 || w.Header().Get("Content-Type") != api.ProblemType {
			t.Errorf("recovered %v after %d %s", p, w.Code, w.Body)
		}
	}()
	mux.ServeHTTP(w, httptest.NewRequest("GET", "http://localhost/", nil))
}

func TestWhatMayPassLaterSaysWhenToTryAgain(t *testing.T) {
	t.Parallel()
	for cause, want := range map[error]string{
		store.ErrFull: "507 10", store.ErrClosed: "503 2", store.ErrBusy: "503 2", context.Canceled: "503 2", store.ErrTooLarge: "413 ",
	} {
		mux := &web.Mux{Routes: []web.Route{{Method: "GET", Path: "/", Handle: func(*web.Request) (any, error) { return nil, cause }}}}
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, httptest.NewRequest("GET", "http://localhost/", nil))
		if got := fmt.Sprint(w.Code, " ", w.Header().Get("Retry-After")); got != want {
			t.Errorf("%v got %q, want %q", cause, got, want)
		}
	}
}
