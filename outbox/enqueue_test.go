package outbox

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/store"
)

func TestBadInputIsRefusedByName(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.open(Config{Allow: []string{"s.>", "$JS.>"}})
		header := func(name, value string) Message {
			return Message{Subject: "s.a", Headers: map[string]string{name: value}}
		}
		for _, c := range []struct {
			m    Message
			err  error
			word string
		}{
			{Message{}, store.ErrInvalid, "subject is empty"},
			{Message{Subject: "s.*"}, store.ErrInvalid, "wildcard"},
			{Message{Subject: "s." + strings.Repeat("a", 5000)}, store.ErrInvalid, "subject has 5002 bytes"},
			{Message{Subject: "$JS.API.STREAM.DELETE.S"}, store.ErrInvalid, "starts with $"},
			{Message{Subject: "t.a"}, store.ErrInvalid, "allowed: s.>"},
			{header("nats-msg-id", "1"), store.ErrInvalid, `"nats-msg-id" is reserved`},
			{header("Edgepost-From", "x"), store.ErrInvalid, "reserved"},
			{header("a: b", "1"), store.ErrInvalid, "not a header name"},
			{header("", "1"), store.ErrInvalid, "not a header name"},
			{header("A", "1\r\nB: 2"), store.ErrInvalid, "line break"},
			{header("A", " 1"), store.ErrInvalid, "space"},
			{header("A", strings.Repeat("a", 70_000)), store.ErrTooLarge, "headers take"},
			{Message{Subject: "s.a", Event: "a\n"}, store.ErrInvalid, "event"},
			{Message{Subject: "s.a", Key: "\xff"}, store.ErrInvalid, "key is not UTF-8"},
			{Message{Subject: "s.a", Version: 1}, store.ErrInvalid, "version needs a key"},
			{Message{Subject: "s.a", KeepLatest: true}, store.ErrInvalid, "keep-latest needs a key"},
			{Message{Subject: "s.a", TTL: -1}, store.ErrInvalid, "ttl"},
			{Message{Subject: "s.a", Lane: "fast"}, store.ErrInvalid, "not one of default, urgent"},
			{Message{Subject: "s.a", Lane: retryLane}, store.ErrInvalid, "lane"},
			{padded("", 1<<20), store.ErrTooLarge, "size limit is 1048576"},
		} {
			if _, err := r.try(c.m); !errors.Is(err, c.err) || !strings.Contains(err.Error(), c.word) {
				t.Errorf("got %.200v, want %v with %q", err, c.err, c.word)
			}
		}
		if s := r.status(); s.Pending != 0 || s.Bytes != 0 {
			t.Errorf("refused messages left %+v", s)
		}
	})
}

func TestBadSettingsAreRefusedByName(t *testing.T) {
	for word, cfg := range map[string]Config{
		"name":         {},
		"prefix":       {Name: "n", Prefix: "a.>"},
		"allowed":      {Name: "n", Allow: []string{""}},
		"Quota":        {Name: "n", Quota: -1},
		"week":         {Name: "n", BudgetPeriod: "week"},
		"listed twice": {Name: "n", Lanes: []Lane{{Name: "a"}, {Name: "a"}}},
		"reserved":     {Name: "n", Lanes: []Lane{{Name: retryLane}}},
	} {
		if _, err := cfg.withDefaults(); !errors.Is(err, store.ErrInvalid) || !strings.Contains(err.Error(), word) {
			t.Errorf("got %v, want ErrInvalid with %q", err, word)
		}
	}
}

func TestTheLargestMessageThatEnqueueTakesArrives(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.run(Config{})
		m := Message{Subject: "s.a", Event: "e", Key: "k", Version: 1, TTL: time.Hour, Receipt: true}
		m.Data = make([]byte, 1<<20-m.headerSize("n1"))
		r.put(m)
		r.flush()
		if s := r.status(); s.Sent != 1 || s.Dead != 0 {
			t.Errorf("got %+v", s)
		}
	})
}

func TestFieldsTravelAsHeadersAndThePayloadUntouched(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		now := time.Now()
		at := now.UTC().Format("2006-01-02T15:04:05.000Z")
		r.dateAt.Store(&now)
		r.run(Config{Prefix: "s.n1"})
		const data = "\x00\xff\r\n"
		got := r.put(
			Message{Subject: "a.b", Data: []byte(data), Headers: map[string]string{"traceparent": "é"}, Event: "e", Key: "k", Version: 7},
			Message{Subject: "c"},
		)
		r.flush()
		msgs := r.server.Messages("S")
		want := map[string]string{
			"Nats-Msg-Id": got[0], "traceparent": "é", "Edgepost-Time": at,
			"Edgepost-Event": "e", "Edgepost-Key": "k", "Edgepost-Version": "7", "Edgepost-From": "n1",
		}
		if m := msgs[0]; m.Subject != "s.n1.a.b" || string(m.Data) != data || !maps.Equal(m.Headers, want) {
			t.Errorf("got %+v", m)
		}
		if m := msgs[1]; len(m.Data) != 0 || !maps.Equal(m.Headers, map[string]string{"Nats-Msg-Id": got[1], "Edgepost-Time": at}) {
			t.Errorf("got %+v", m)
		}
	})
}

func TestARollbackLeavesNoTrace(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.run(Config{})
		var got []string
		for i, n := range numbers(0, 4) {
			if _, err := r.try(msg("never"), msg("never"), Message{}); err == nil {
				t.Fatal("the transaction committed")
			}
			got = append(got, r.put(msg(n))...)
			if id, _ := ids.Parse(got[i]); id.N != uint64(i+1) {
				t.Errorf("message %d has the ID %s", i+1, got[i])
			}
		}
		r.flush()
		r.wantStream(numbers(0, 4)...)
	})
}

func TestConcurrentWritersKeepTheirOrderAndNumbersHaveNoHoles(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.run(Config{})
		const writers, each = 16, 60
		refusal := errors.New("refused")
		var wg sync.WaitGroup
		for _, writer := range numbers(0, writers) {
			wg.Go(func() {
				for i, m := range numbered(0, each, 300, func(m *Message) { m.Subject = "s." + writer }) {
					err := r.db.Batch(t.Context(), func(tx store.Data) error {
						if _, err := r.Enqueue(t.Context(), tx, m); err != nil || i%6 != 5 {
							return err
						}
						return refusal
					})
					if err != nil && !errors.Is(err, refusal) {
						t.Error(err)
					}
				}
			})
		}
		wg.Wait()
		r.flush()
		bySubject := map[string][]string{}
		msgs := r.server.Messages("S")
		for i, m := range msgs {
			if id, _ := ids.Parse(m.Headers["Nats-Msg-Id"]); id.N != uint64(i+1) {
				t.Fatalf("message %d has the ID %v", i+1, id)
			}
			bySubject[m.Subject] = append(bySubject[m.Subject], payloads(msgs[i:i+1])...)
		}
		var want []string
		for i := 0; i < each; i += 6 {
			want = append(want, numbers(i, i+5)...)
		}
		for _, writer := range numbers(0, writers) {
			r.wantSame("writer "+writer, bySubject["s."+writer], want)
		}
	})
}

func TestGoroutinesThatShareATransactionLoseNothing(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.run(Config{})
		r.must(r.db.Update(t.Context(), func(tx store.Data) error {
			var wg sync.WaitGroup
			errs := make([]error, 50)
			for i, m := range numbered(0, len(errs), 2) {
				wg.Go(func() { _, errs[i] = r.Enqueue(t.Context(), tx, m) })
			}
			wg.Wait()
			return errors.Join(errs...)
		}))
		r.flush()
		r.wantSame("stream S", slices.Sorted(slices.Values(payloads(r.server.Messages("S")))), slices.Sorted(slices.Values(numbers(0, 50))))
	})
}

func TestASecondOutboxOnOneStoreIsLockedOut(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.open(Config{})
		if _, err := New[store.Data](r.db, nil, Config{Name: "n2"}); !errors.Is(err, store.ErrLocked) {
			t.Errorf("got %v", err)
		}
	})
}
