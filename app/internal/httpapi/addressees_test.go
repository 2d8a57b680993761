package httpapi

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/client"
	"github.com/edgepost/edgepost/app/internal/enrol"
	"github.com/edgepost/edgepost/app/internal/joinfile"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

// hubOf returns a hub whose own server is on loopback, and so takes any node.
func hubOf(t *testing.T, engine string) *enrol.Hub {
	registry, err := enrol.OpenRegistry[store.Data](t.Context(), testdb.New(t, engine))
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	layout := joinfile.Layout{Up: "up", Down: "down", UpStream: "UP", DownStream: "DOWN"}
	hub, err := enrol.NewHub(registry, enrol.Options{Layout: layout, Listener: listener})
	must(t, err)
	return hub
}

func TestAHubTakesAMessageForAnUnknownNodeAndWarns(t *testing.T) {
	onEngines(t, func(t *testing.T, r *rig) {
		log := r.keepLog()
		r.opts.Hub, r.cfg.Role = hubOf(t, r.engine), app.RoleHub
		r.withBroker().start().run(step{call: "POST /v1/outbox/pause", status: 200})
		var warnings []string
		caller, err := client.New(client.Options{Addr: r.server.Addr(), Warn: func(w string) { warnings = append(warnings, w) }})
		must(t, err)
		defer caller.Close()
		wantWarned := func(name string, want bool) {
			t.Helper()
			warnings = nil
			_, err := caller.Publish(t.Context(), outbox.Message{Subject: name + ".valve"}, "")
			must(t, err)
			if got := strings.Join(warnings, "\n"); (got != "") != want || want && !strings.Contains(got, `"`+name+`" is not enrolled`) {
				t.Errorf("a publish to %s got the warnings %q", name, got)
			}
		}
		wantWarned("all", false)
		wantWarned("n1", true)
		r.run(step{call: "POST /v1/fleet/n1/enroll", status: 200})
		wantWarned("n1", false)
		wantWarned("N1", true)
		r.run(step{call: "POST /v1/fleet/n1/revoke", status: 200})
		wantWarned("n1", true)
		if lines := log.Count("not enrolled"); lines != 2 {
			t.Errorf("the log has %d lines for two names", lines)
		}

		var tx api.Tx
		for i := range 100 {
			tx.Publish = append(tx.Publish, api.Message{Subject: fmt.Sprintf("x%d.valve", i/2)})
		}
		done, err := r.client.Tx(t.Context(), tx)
		must(t, err)
		if len(done.Warnings) != maxStrangers || !strings.Contains(done.Warnings[1], `"x1"`) || log.Count("not enrolled") != maxStrangers {
			t.Errorf("with %d lines in the log, the warnings are %q", log.Count("not enrolled"), done.Warnings)
		}
		r.wantPending(105)
	})
}

func TestANodeThatHasReportedToAnOpenHubNeedsNoEnrolment(t *testing.T) {
	t.Parallel()
	var members []app.Member
	a := &addressees{hub: hubOf(t, "bolt"), reported: func() []app.Member { return members }}
	a.laneOf = func(outbox.Message) (outbox.Lane, error) { return outbox.Lane{}, nil }
	a.members = func(string) ([]string, bool) { return nil, false }
	m := outbox.Message{Subject: "n1.valve"}
	before := a.strangers(m)
	members = append(members, app.Member{Name: "n1"})
	if after := a.strangers(m); len(before) != 1 || len(after) != 0 {
		t.Errorf("the strangers are %q before its report, and %q after", before, after)
	}
}
