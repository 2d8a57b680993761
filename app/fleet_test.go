package app_test

import (
	"path/filepath"
	"testing"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
)

// until waits until the hub's only member is as ok wants it.
func (n *node) until(what string, ok func(app.Member) bool) {
	n.t.Helper()
	wait.Until(n.t, what, func() bool {
		members := n.Fleet()
		return len(members) == 1 && ok(members[0])
	})
}

func TestAHubKnowsItsNodesAndReportsCostThemNoWrite(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		path := filepath.Join(t.TempDir(), "hub")
		startHub := func() *node {
			db, err := testdb.Open(w.engine, path)
			must(t, err)
			t.Cleanup(func() { db.Close() })
			return w.startOn(db, app.Config{Name: "hub", Role: app.RoleHub})
		}
		n1 := w.start(app.Config{Name: "n1", Role: app.RoleNode})
		must(t, n1.Outbox().Pause(t.Context()))
		must(t, n1.Outbox().Park(t.Context(), n1.publish(outbox.Message{Subject: "a"})))
		n1.publish(outbox.Message{Subject: "a"})
		commits := n1.db.Commits()

		hub := startHub()
		hub.until("n1 has reported", func(m app.Member) bool {
			return m.Name == "n1" && m.Online && m.Pending == 1 && m.Dead == 1 && m.Bytes > 0 && m.Quota == 1e9 && m.Version != ""
		})
		n1.proxy.Refuse()
		must(t, hub.RollCall(t.Context()))
		hub.until("n1 is offline", func(m app.Member) bool { return !m.Online })
		n1.proxy.Accept()
		hub.until("n1 is back", func(m app.Member) bool { return m.Online && !m.Twins })
		if n1.db.Commits() != commits || w.server.Count("UP") != 0 {
			t.Errorf("reports made %d commits and %d stored messages", n1.db.Commits()-commits, w.server.Count("UP"))
		}

		n1.stop()
		hub.until("n1 has said goodbye", func(m app.Member) bool { return !m.Online })
		hub.stop()
		must(t, hub.db.Close())
		startHub().until("n1 is remembered", func(m app.Member) bool { return !m.Online && m.Pending == 1 && !m.LastContact.IsZero() })
	})
}

func TestTwoLiveNodesWithOneNameAreReportedAndARestartIsNot(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub := w.start(app.Config{Name: "hub", Role: app.RoleHub})
		cfg := app.Config{Name: "n1", Role: app.RoleNode}
		crashed := w.start(cfg)
		hub.until("the first has reported", func(m app.Member) bool { return m.Online })
		crashed.proxy.Refuse()

		cfg.Outbox.Quota = 5e6
		w.start(cfg)
		hub.until("the second has reported", func(m app.Member) bool { return m.Quota == 5e6 })
		must(t, hub.RollCall(t.Context()))
		if m := hub.Fleet()[0]; m.Twins || !m.Online {
			t.Errorf("after a restart: %+v", m)
		}

		twin := w.start(cfg)
		hub.until("the twins show", func(m app.Member) bool { return m.Twins })
		twin.stop()
		hub.until("one is left", func(m app.Member) bool { return !m.Twins && m.Online })
	})
}

func TestANodeThatStopsReportsWhatItLeavesWith(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub := w.start(app.Config{Name: "hub", Role: app.RoleHub})
		n1 := w.start(app.Config{Name: "n1", Role: app.RoleNode})
		hub.until("n1 has reported", func(m app.Member) bool { return m.Online })
		must(t, n1.Outbox().Pause(t.Context()))
		for range 3 {
			n1.publish(outbox.Message{Subject: "a"})
		}
		n1.stop()
		hub.until("n1 has said goodbye", func(m app.Member) bool { return !m.Online })
		if m := hub.Fleet()[0]; m.Pending != 3 || m.Bytes == 0 {
			t.Errorf("got %+v", m)
		}
	})
}
