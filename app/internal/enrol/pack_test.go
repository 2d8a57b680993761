package enrol

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport/jetstream"
)

func TestAnEnrolledNodePacksWithinItsPermissions(t *testing.T) {
	r := startHub(t)
	wait.Run(t, func(ctx context.Context) error { return r.server.Unpack(ctx, r.opts.Unpacking()) })
	for _, name := range []string{"n1", "n2"} {
		j := r.enroll(name)
		denials := make(chan error, 100)
		opts := jetstream.Options{Pack: j.Packing(name)}
		opts.NATS = []nats.Option{nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { denials <- err })}
		must(t, j.Apply(&opts))
		link, err := jetstream.Dial(j.URLs[0], opts)
		must(t, err)
		t.Cleanup(func() { link.Close() })
		db := testdb.New(t, "bolt")
		box, err := outbox.New[store.Data](db, link, outbox.Config{Name: name, Prefix: "up." + name, SyncWait: time.Millisecond, Logger: quiet})
		must(t, err)
		wait.Run(t, box.Run)
		for range 3 {
			must(t, db.Update(t.Context(), func(tx store.Data) error {
				for range 200 { // enough to pay for a pack
					if _, err := box.Enqueue(t.Context(), tx, outbox.Message{Subject: "a"}); err != nil {
						return err
					}
				}
				return nil
			}))
			wait.Until(t, "it is confirmed", func() bool {
				s, err := box.Status(t.Context())
				return err == nil && s.Pending+s.Unconfirmed == 0
			})
		}
		for len(denials) > 0 {
			if err := <-denials; strings.Contains(strings.ToLower(err.Error()), "pack") {
				t.Error(err)
			}
		}
	}
	wait.Until(t, "all were unpacked", func() bool { return r.server.UnpackStatus().Messages == 6*200 })
}

func TestANodeCannotTouchAnothersPacksOrItsOwnProgress(t *testing.T) {
	r := startHub(t)
	nc, errs := r.connect(r.enroll("n1"))
	for _, subject := range []string{
		"pack.n2", "pack-done.n1", "pack-aside.n1", "$JS.API.DIRECT.GET.PACKS_DONE.pack-done.n2", "$JS.API.STREAM.MSG.GET.PACKS",
	} {
		must(t, nc.Publish(subject, nil))
		select {
		case err := <-errs:
			if !errors.Is(err, nats.ErrPermissionViolation) {
				t.Errorf("%s: %v", subject, err)
			}
		case <-wait.Context(t).Done():
			t.Fatalf("%s was allowed", subject)
		}
	}
	for filter, allowed := range map[string]bool{"pack.n1": true, "pack.n2": false, "pack.*": false, "*.n1": false, "up.n2.n1": false} {
		if err := checkRequest([]byte(`{"subjects_filter":"`+filter+`"}`), "n1"); (err == nil) != allowed {
			t.Errorf("counting %s: %v", filter, err)
		}
	}
}
