package jetstream_test

import (
	"context"
	"strconv"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

func TestASignalThatWasGivenUpDoesNotFollowALaterOne(t *testing.T) {
	t.Parallel()
	const rounds = 2000
	s := connect(t, natstest.Start(t, natstest.Options{}).URL(), jetstream.Options{}).(transport.Signaler)
	heard := make(chan int, 2*rounds)
	check(t, s.Listen(t.Context(), []string{"n"}, func(m transport.Message) { heard <- must(strconv.Atoi(string(m.Data))) }))
	signal := func(ctx context.Context, n int) error {
		return s.Signal(ctx, transport.Message{Subject: "n", Data: []byte(strconv.Itoa(n))})
	}
	for n := 1; n < 2*rounds; n += 2 {
		ctx, cancel := context.WithCancel(t.Context())
		go cancel()
		_ = signal(ctx, n) // may or may not go
		<-ctx.Done()
		check(t, signal(t.Context(), n+1))
	}
	for last, patient := 0, within(t); last < 2*rounds; {
		select {
		case n := <-heard:
			if n < last {
				t.Fatalf("signal %d came after %d", n, last)
			}
			last = n
		case <-patient.Done():
			t.Fatalf("the last signal to come was %d", last)
		}
	}
}
