package bridge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/testlog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
)

// connectFunc is a destination that takes any batch which has time left.
type connectFunc func(context.Context) error

func (fn connectFunc) Connect(ctx context.Context) error                 { return fn(ctx) }
func (connectFunc) Deliver(ctx context.Context, _ []inbox.Message) error { return ctx.Err() }
func (connectFunc) Close() error                                         { return nil }

func TestEachCauseThatKeepsADestinationFromItsStartIsLoggedOnce(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var log testlog.Buffer
		began, port := time.Now(), 4000
		route := NewRoute("out", connectFunc(func(context.Context) error {
			switch port++; {
			case time.Since(began) < 5*time.Minute:
				return fmt.Errorf("connection from port %d refused", port)
			case time.Since(began) < 10*time.Minute:
				return errors.New("wrong password")
			}
			return nil
		}), slog.New(slog.NewTextHandler(&log, nil)))
		defer wait.Run(t, route.Run)()
		for _, cause := range []string{"refused", "wrong password"} {
			time.Sleep(4 * time.Minute)
			if got := fmt.Sprint(route.Warnings(t.Context())); !strings.Contains(got, cause) || log.Count(cause) != 1 {
				t.Errorf("in the outage %q, the warnings are %s and the log holds:\n%s", cause, got, log.String())
			}
		}
		time.Sleep(4 * time.Minute)
		if got := route.Warnings(t.Context()); len(got) > 0 || log.Count("is ready") != 1 {
			t.Errorf("afterwards the warnings are %s and the log holds:\n%s", got, log.String())
		}
	})
}

func TestTroubleWithConnectingCountsAgainstNoMessage(t *testing.T) {
	t.Parallel()
	for cause, trouble := range map[string]func(context.Context) error{
		"panicked: bad luck": func(context.Context) error { panic("bad luck") },
		"took all of the route's timeout": func(ctx context.Context) error {
			<-ctx.Done()
			return nil
		},
	} {
		t.Run(cause, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSite(t, testdb.New(t, "bolt"), app.Config{}, "")
				var mended atomic.Bool
				route := NewRoute("out", connectFunc(func(ctx context.Context) error {
					if mended.Load() {
						return nil
					}
					return trouble(ctx)
				}), slog.New(slog.DiscardHandler))
				s.must(s.node.HandleBatch(inbox.Route{Name: "out", Subject: "pump", Local: true, MaxAttempts: 1, Timeout: time.Second}, route.Deliver))
				_, err := s.node.Publish(t.Context(), outbox.Message{Subject: "pump"})
				s.must(err)
				defer wait.Run(t, route.Run)()
				defer wait.Run(t, s.node.Run)()
				after := func(d time.Duration) inbox.RouteStatus {
					time.Sleep(d)
					status, err := s.node.Inbox().Status(t.Context())
					s.must(err)
					return status.Routes["out"]
				}
				if status := after(2 * time.Minute); status.Dead > 0 || !strings.Contains(status.Stalled, cause) {
					t.Errorf("in the trouble, the route is at %+v", status)
				}
				mended.Store(true)
				if status := after(time.Minute); status.Done != 1 {
					t.Errorf("after it, the route is at %+v", status)
				}
			})
		})
	}
}
