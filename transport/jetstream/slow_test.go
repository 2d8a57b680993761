package jetstream_test

import (
	"errors"
	"flag"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

var realTime = flag.Bool("realtime", false, "also run the tests that take minutes")

func TestASilentLinkBreaksItsSession(t *testing.T) {
	t.Parallel()
	for name, open := range openers {
		for activity, messages := range map[string]int{"idle": 0, "sending one": 1, "sending many": 5000} {
			t.Run(name+" and "+activity, func(t *testing.T) {
				t.Parallel()
				p := proxy.Start(t, hub(t, natstest.Stream{}).URL())
				link := open(t, p.URL(), jetstream.Options{StallTimeout: 500 * time.Millisecond})
				s := up(t, link)
				p.Blackhole()
				if messages > 0 {
					_, err := trySend(t, s, numbered("up.a", 1, messages))
					wantError(t, err, "nothing gets through")
					if !errors.Is(err, transport.ErrDown) {
						t.Errorf("got %v, want ErrDown", err)
					}
				}
				select {
				case <-s.Done():
				case <-within(t).Done():
					t.Fatal("the session is still up")
				}
				p.Accept()
				up(t, link)
			})
		}
	}
}

func TestALargeMessageMayTakeLongerThanTheStallTimeout(t *testing.T) {
	t.Parallel()
	srv := hub(t, natstest.Stream{})
	p := proxy.Start(t, srv.URL())
	s := connect(t, p.URL(), jetstream.Options{StallTimeout: 2 * time.Second})
	p.Rate(130_000)
	messages := numbered("up.a", 1, 9)
	messages[4].Data = make([]byte, 400_000)
	r := read(t, s, transport.Query{Filter: "up.>"})
	send(t, s, messages)
	r.expect(messages)
}

func TestLittleIsOnItsWayOnASlowLink(t *testing.T) {
	t.Parallel()
	p := proxy.Start(t, hub(t, natstest.Stream{}).URL())
	p.Rate(10_000)
	s := connect(t, p.URL(), jetstream.Options{})
	src := &source{messages: numbered("up.a", 1, 400)}
	most := 0
	src.onNext = func() { most = max(most, src.taken-src.acked) }
	_, err := s.Send(within(t), "UP", src)
	check(t, err)
	// The link carries about 85 of these messages in a second.
	if most > 200 || src.acked != 400 {
		t.Errorf("%d messages were taken and not acknowledged at once; %d were acknowledged in all", most, src.acked)
	}
}

func TestItKeepsMovingAt20KilobitsWithATwoSecondRoundTrip(t *testing.T) {
	if !*realTime {
		t.Skip("takes minutes: run with -realtime")
	}
	t.Parallel()
	srv := hub(t, natstest.Stream{})
	p := proxy.Start(t, srv.URL())
	p.Rate(2500)
	p.Delay(time.Second)
	s := connect(t, p.URL(), jetstream.Options{})
	messages := numbered("up.a", 1, 400)
	messages[200].Data = make([]byte, 200_000)
	began := time.Now()
	_, err := s.Send(t.Context(), "UP", &source{messages: messages})
	check(t, err)
	t.Logf("sent in %v, with %d bytes", time.Since(began), p.Bytes())
	wantMessages(t, srv.Messages("UP"), messages)

	began = time.Now()
	var got []transport.Delivery
	done := errors.New("done")
	err = s.Read(t.Context(), transport.Query{Filter: "up.>"}, func(b transport.Batch) error {
		if got = append(got, b.Messages...); len(got) == len(messages) {
			return done
		}
		return nil
	})
	if !errors.Is(err, done) {
		t.Fatal(err)
	}
	t.Logf("read in %v", time.Since(began))
	wantMessages(t, got, messages)

	p.Blackhole()
	_, err = trySend(t, s, numbered("up.a", 401, 900))
	wantError(t, err, "nothing gets through") // within the minute that trySend allows
}
