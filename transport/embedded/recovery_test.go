package embedded_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/testkit/disktest"
	"github.com/edgepost/edgepost/internal/testkit/testlog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/embedded"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// putUntil sends until the server's state has the cause, and returns how many
// messages were acknowledged. The write that fails gets no answer.
func putUntil(t *testing.T, s *embedded.Server, subject string, cause func(error) bool) (acked uint64) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ctx.Err() == nil {
			if _, err := put(ctx, s, subject); err == nil {
				acked++
			}
		}
	}()
	defer func() { cancel(); <-done }()
	wait.Until(t, "the state names the cause", func() bool { return cause(s.State().Err) })
	return acked
}

func isFull(err error) bool   { return errors.Is(err, store.ErrFull) }
func isFailed(err error) bool { return errors.Is(err, transport.ErrFailed) }

func awaitUp(t *testing.T, s *embedded.Server) {
	t.Helper()
	wait.Until(t, "the server is back", func() bool { return s.State().Up })
}

func storedMessages(t *testing.T, s *embedded.Server) uint64 {
	t.Helper()
	info, err := s.NATS().Jsz(nil)
	check(t, err)
	return info.Messages
}

func TestAServerGoesOnOnceItsFullDiskHasRoom(t *testing.T) {
	t.Parallel()
	for name, mount := range map[string]func(testing.TB, int64) string{"tmpfs": disktest.Small, "ext4": disktest.Ext4} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := mount(t, 32<<20)
			log := &testlog.Buffer{}
			opts := embedded.Options{Listen: "127.0.0.1:0", ConfigFile: configFile(t, `authorization {token: old}`), Logger: slog.New(slog.NewTextHandler(log, nil))}
			s := start(t, dir, opts)
			check(t, os.WriteFile(opts.ConfigFile, []byte(`authorization {token: new}`), 0o600))
			check(t, s.Reload(opts))
			wait.Until(t, "a message is stored", func() bool { _, err := put(within(t), s, "a.b"); return err == nil })
			before, url := s.NATS(), s.URL()
			session, err := s.Session(within(t))
			check(t, err)

			filler := disktest.Fill(t, dir)
			acked := 1 + putUntil(t, s, "a.b", isFull)
			if state := s.State(); state.Up || !strings.Contains(state.Err.Error(), dir) || s.NATS() != before {
				t.Errorf("on a full disk, the state is %+v, and restarted is %v", state, s.NATS() != before)
			}
			check(t, os.Remove(filler))
			awaitUp(t, s)

			select {
			case <-session.Done():
			default:
				t.Error("a session has outlasted the restart, so its sender would not check for a loss")
			}
			for _, subject := range []string{"a.b", "new.subject"} {
				_, err = put(within(t), s, subject)
				check(t, err)
			}
			if got := storedMessages(t, s); got < acked+2 {
				t.Errorf("the server has %d messages, and acknowledged %d", got, acked+2)
			}
			nc, err := nats.Connect(url, nats.Token("new"))
			check(t, err)
			nc.Close()
			check(t, s.Reload(opts))
			if log.Count("is full") != 1 || log.Count("stores messages again") != 1 {
				t.Errorf("the log should have the outage's start and end once each:\n%s", log)
			}
		})
	}
}

func TestAServerThatStartsOnAFullDiskWaitsForRoom(t *testing.T) {
	t.Parallel()
	dir := disktest.Small(t, 32<<20)
	s := start(t, dir, embedded.Options{})
	before, err := put(within(t), s, "a.b")
	check(t, err)
	check(t, s.Close())
	filler := disktest.Fill(t, dir)

	opts := embedded.Options{Streams: []jetstream.StreamConfig{{Name: "NEW", Subjects: []string{"new.>"}}}}
	check(t, start(t, dir, opts).Close())
	s = start(t, dir, opts)
	if err := s.State().Err; !isFull(err) || !isFull(s.Reload(opts)) {
		t.Errorf("the state's error is %v, and a reload's %v", err, s.Reload(opts))
	}
	check(t, os.Remove(filler))
	awaitUp(t, s)
	info, err := s.NATS().Jsz(nil)
	check(t, err)
	after, err := put(within(t), s, "a.b")
	check(t, err)
	if info.Streams != 2 || info.Messages != 1 || !after.Created.Equal(before.Created) {
		t.Errorf("got %d streams with %d messages, and %+v after %+v", info.Streams, info.Messages, after, before)
	}
}

// obstruct starts a server whose stream cannot make its second block, on a disk with room.
func obstruct(t *testing.T) (s *embedded.Server, dir, obstacle string) {
	dir = t.TempDir()
	s = start(t, dir, embedded.Options{StreamSize: 100 << 10, DiscardOld: true})
	_, err := put(within(t), s, "a.b")
	check(t, err)
	obstacle = filepath.Join(dir, "jetstream", "$G", "streams", "EDGEPOST", "msgs", "2.blk")
	check(t, os.MkdirAll(filepath.Join(obstacle, "x"), 0o700))
	return s, dir, obstacle
}

func TestAServerFailsWhileRestartsCannotHelpAndRecoversAfterwards(t *testing.T) {
	t.Parallel()
	s, dir, obstacle := obstruct(t)
	probe := filepath.Join(dir, "server.probe")
	check(t, os.Mkdir(probe, 0o700)) // as if the folder took no writes at all
	putUntil(t, s, "a.b", isFailed)
	check(t, errors.Join(os.RemoveAll(obstacle), os.Remove(probe)))
	awaitUp(t, s)
	_, err := put(within(t), s, "a.b")
	check(t, err)
}

func TestAServerIsNotRestartedWithOutdatedOptions(t *testing.T) {
	t.Parallel()
	s, dir, _ := obstruct(t)
	check(t, s.NATS().ReloadOptions(&server.Options{
		JetStream: true, StoreDir: dir, NoSigs: true, DontListen: true, NoLog: true, TLSTimeout: 30,
		JetStreamMaxStore: 4<<30 + 100<<10, JetStreamMaxMemory: 64 << 20,
	}))
	putUntil(t, s, "a.b", isFailed)
	if err := s.State().Err; !strings.Contains(err.Error(), "NATS()") {
		t.Errorf("the cause is not named: %v", err)
	}
}
