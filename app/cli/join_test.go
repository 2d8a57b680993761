package cli

import (
	"context"
	"log/slog"
	"testing"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/join"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

// joinFleet is quoted in docs/guides/fleet.md.
func joinFleet(db store.DB[store.Data], path string, use func(*app.Node[store.Data])) error {
	file, err := join.Read(path)
	if err != nil {
		return err
	}
	link, err := file.Dial(join.Options{Pack: true})
	if err != nil {
		return err
	}
	defer link.Close()
	cfg := file.Config()
	cfg.Logger = slog.Default().With("part", "edgepost")
	node, err := app.New(db, link, cfg)
	if err != nil {
		return err
	}
	use(node)
	return nil
}

func TestAGoProgramJoinsAHubThatTakesOnlyEnrolledNodes(t *testing.T) {
	onBothEngines(t, func(t *testing.T, hub *node) {
		addr := testprog.Address(t)
		way, flags := behindProxy(t, addr)
		hub.startHub(flags...)
		hub.says("", "publish", "all.valve", "older than the enrolment")
		hub.says("", "flush")
		path := hub.enroll("n1", "--routes", "1")

		err := joinFleet(testdb.New(t, hub.engine), path, func(n1 *app.Node[store.Data]) {
			accept := func(context.Context, store.Data, inbox.Message) error { return nil }
			if err := n1.Handle(inbox.Route{Name: "valve", Subject: "valve"}, accept); err != nil {
				t.Fatal(err)
			}
			defer wait.Run(t, n1.Run)()
			if _, err := n1.Publish(t.Context(), outbox.Message{Subject: "level", Data: []byte("4.2")}); err != nil {
				t.Fatal(err)
			}
			hub.says("up.n1.level", "tail", "--count", "1")
			hub.says("done on n1", "publish", "all.valve", "open", "--wait")
			if s, err := n1.Status(t.Context()); err != nil || s.Inbox["valve"].Done != 1 {
				t.Errorf("want the one new command done: %+v, %v", s.Inbox, err)
			}
		})
		if err != nil {
			t.Fatal(err)
		}

		way.Refuse()
		file, err := join.Read(path)
		if err != nil {
			t.Fatal(err)
		}
		link, err := file.Dial(join.Options{Hub: "tls://" + addr})
		if err != nil {
			t.Fatal(err)
		}
		defer link.Close()
		if _, err := link.Session(wait.Context(t)); err != nil {
			t.Errorf("at another address: %v", link.State().Err)
		}
	})
}
