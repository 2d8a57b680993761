package outbox

import (
	"errors"
	"fmt"
	"iter"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/store"
)

// fanOut commits even after a refusal, as a caller may.
func (r *rig) fanOut(m Message, names ...string) (id string, refusal error) {
	r.t.Helper()
	r.must(r.db.Update(r.t.Context(), func(tx store.Data) error {
		id, refusal = r.FanOut(r.t.Context(), tx, m, names)
		return nil
	}))
	return id, refusal
}

func (r *rig) mustFanOut(m Message, names ...string) string {
	r.t.Helper()
	id, err := r.fanOut(m, names...)
	r.must(err)
	return id
}

// wantPending takes each message as its subject and the start of its payload.
func (r *rig) wantPending(want ...string) {
	r.t.Helper()
	page, err := r.List(r.t.Context(), Query{State: Pending})
	r.must(err)
	var got []string
	for _, rec := range page.Records {
		got = append(got, fmt.Sprintf("%s %.1s", rec.Subject, rec.Data))
	}
	r.wantSame("the outbox", got, want)
}

func (r *rig) wantCopies(id string, whole State, want ...string) Record {
	r.t.Helper()
	rec, err := r.Lookup(r.t.Context(), id)
	r.must(err)
	got := []string{string(rec.State)}
	for _, c := range rec.Copies {
		got = append(got, c.To+" "+string(c.State))
	}
	r.wantSame("the list of states", got, append([]string{string(whole)}, want...))
	return rec
}

func filled(letter string, size int) []byte { return []byte(strings.Repeat(letter, size)) }

func TestARefusedFanOutAddsAndDropsNothing(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.open(Config{Quota: 64_000, Lanes: []Lane{{Name: "here", Local: true}}})
		r.mustFanOut(Message{Subject: "g.v", Data: filled("1", 20_000), Key: "k", KeepLatest: true}, "a", "b")
		many := make([]string, 100)
		for i := range many {
			many[i] = fmt.Sprint("n", i)
		}
		for _, c := range []struct {
			m     Message
			names []string
			kind  error
			says  string
		}{
			{Message{Subject: "g.v", Data: filled("2", 20_000), Key: "k", KeepLatest: true}, []string{"a", "c", "d"}, store.ErrFull, "3 copies"},
			{Message{Subject: "g.v", Data: filled("2", 1000)}, many, store.ErrTooLarge, "quota"},
			{Message{Subject: "g.v", Data: filled("2", 700_000)}, many, store.ErrTooLarge, "64000000"},
			{Message{Subject: "g." + strings.Repeat("v", 1022)}, []string{"a", "longer"}, store.ErrInvalid, "subject of a copy"},
			{Message{Subject: "g.v"}, []string{"a", "b.c"}, store.ErrInvalid, "b.c"},
			{Message{Subject: "g.v"}, []string{"a", "b", "a"}, store.ErrInvalid, "twice"},
			{Message{Subject: "g.v"}, nil, store.ErrInvalid, "not 0"},
			{Message{Subject: "g.v", Lane: "here"}, []string{"a"}, store.ErrInvalid, "local"},
		} {
			if _, err := r.fanOut(c.m, c.names...); !errors.Is(err, c.kind) || !strings.Contains(err.Error(), c.says) {
				t.Errorf("got %v, want %v with %q", err, c.kind, c.says)
			}
			r.wantPending("a.v 1", "b.v 1")
		}
	})
}

func TestAFanOutDropsOnlyAsManyOldMessagesAsItsCopiesNeed(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.open(Config{Lanes: []Lane{{Name: "l", Subjects: []string{"g.>"}, Quota: 45_000, DropOldest: true}}})
		r.mustFanOut(Message{Subject: "g.v", Data: filled("1", 10_000), Key: "k", KeepLatest: true}, "a", "b", "c", "d")
		r.mustFanOut(Message{Subject: "g.v", Data: filled("2", 10_000), Key: "k", KeepLatest: true}, "a", "e", "f")
		r.wantPending("d.v 1", "a.v 2", "e.v 2", "f.v 2")
		if dropped := r.status().Dropped; dropped != (Drops{Replaced: 1, Overflow: 2}) {
			t.Errorf("the drops are %+v", dropped)
		}
	})
}

func TestACopyReplacesOnlyACopyForTheSameName(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		latest := func(subject, data string) Message {
			return Message{Subject: subject, Data: []byte(data), Key: "k", KeepLatest: true}
		}
		r.open(Config{Prefix: "s"})
		r.put(latest("b.v", "0"))
		first := r.mustFanOut(latest("g.v", "1"), "a", "b")
		r.open(Config{Prefix: "s"})
		r.mustFanOut(latest("h.v", "2"), "b", "c")
		r.wantPending("b.v 0", "a.v 1", "b.v 2", "c.v 2")
		r.put(latest("c.v", "3"))
		r.wantPending("a.v 1", "b.v 2", "c.v 2", "c.v 3")
		r.wantCopies(first, Dropped, "a pending", " dropped")

		r.start()
		r.flush()
		r.wantStream("1", "2", "2", "3")
		r.must(r.db.View(t.Context(), func(tx store.Data) error {
			for e, err := range tx.Keys().Scan(kindKey(latestKeys), kindKey(latestKeys+1)) {
				t.Errorf("a sent message is still indexed under %x: %v", e.Key, err)
			}
			return nil
		}))
	})
}

func TestOneIDFindsParksAndReplaysAllCopies(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		cfg := Config{Prefix: "s", Allow: []string{"g.>", "x"}}
		r.open(cfg)
		single := r.put(Message{Subject: "x", Data: []byte("before")})[0]
		id := r.mustFanOut(Message{Subject: "g.v", Data: []byte("open")}, "a", "b")
		rec := r.wantCopies(id, Pending, "a pending", "b pending")
		if rec.ID != id || rec.Subject != "g.v" || string(rec.Data) != "open" || !strings.HasSuffix(id, ".2-3") {
			t.Errorf("%s is %+v", id, rec)
		}
		for _, madeUp := range []string{single + "-3", rec.Copies[0].ID + "-4"} {
			if _, err := r.Lookup(t.Context(), madeUp); !errors.Is(err, store.ErrNotFound) {
				t.Errorf("%s gives %v", madeUp, err)
			}
		}

		r.must(r.Park(t.Context(), id))
		r.put(Message{Subject: "x", Data: []byte("after")})
		r.wantCopies(id, Dead, "a dead", "b dead")
		r.start()
		r.flush()
		r.open(cfg)
		r.must(r.RetryDead(t.Context(), rec.Copies[1].ID)) // Allow has no b.v, and goes by g.v.
		r.wantCopies(id, Dead, "a dead", "b pending")
		r.must(r.Park(t.Context(), id)) // The copy for b is in the retry lane now.
		r.wantCopies(id, Dead, "a dead", "b dead")

		second := r.mustFanOut(Message{Subject: "g.v", Data: []byte("shut")}, "a", "b")
		r.start()
		r.flush()
		if n, err := r.Replay(t.Context(), Query{First: second, Last: second}); n != 2 || err != nil {
			t.Errorf("the replay has %d messages: %v", n, err)
		}
	})
}

func TestOneIDRetriesOrDropsAllDeadCopiesInTheOrderOfTheirKey(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.open(Config{Prefix: "s"})
		var spans, firsts []string
		for _, data := range []string{"1", "2", "3", "4"} {
			id := r.mustFanOut(Message{Subject: "g.v", Data: []byte(data), Key: "k"}, "a", "b")
			first, _, _ := strings.Cut(id, "-")
			spans, firsts = append(spans, id), append(firsts, first)
		}
		if _, err := r.Lookup(t.Context(), firsts[0]+"-4"); !errors.Is(err, store.ErrNotFound) {
			t.Errorf("an ID that spans two messages gives %v", err)
		}
		r.must(r.Park(t.Context(), firsts[0])) // The copy for b then only waits behind it.
		r.must(r.Park(t.Context(), spans[2]))
		r.start()
		r.flush()
		if err := r.RetryDead(t.Context(), spans[2]); !errors.Is(err, store.ErrConflict) || !strings.Contains(err.Error(), firsts[0]) {
			t.Errorf("a retry ahead of an earlier message gives %v", err)
		}

		r.must(r.DropDead(t.Context(), spans[0]))
		r.flush()
		r.wantStream("2", "2")
		r.must(r.RetryDead(t.Context(), spans[2]))
		r.flush()
		r.wantStream("2", "2", "3", "3", "4", "4")
		if err := r.RetryDead(t.Context(), spans[2]); !errors.Is(err, store.ErrNotFound) {
			t.Errorf("a second retry gives %v", err)
		}
		if s := r.status(); s.Dead != 0 || s.Dropped != (Drops{Dead: 2}) {
			t.Errorf("%d are dead, and the drops are %+v", s.Dead, s.Dropped)
		}
	})
}

// scanCounter counts the records that scans of the retry lane yield.
type scanCounter struct {
	store.DB[store.Data]
	records *int
}

type countedData struct {
	store.Data
	records *int
}

type countedLog struct {
	store.Log
	records *int
}

func (db scanCounter) Data(tx store.Data) (store.Data, error) {
	data, err := db.DB.Data(tx)
	return countedData{data, db.records}, err
}

func (d countedData) Log(number uint16) store.Log {
	if number != retryLog {
		return d.Data.Log(number)
	}
	return countedLog{d.Data.Log(number), d.records}
}

func (l countedLog) Scan(from uint64) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		l.Log.Scan(from)(func(e store.Entry, err error) bool {
			*l.records++
			return yield(e, err)
		})
	}
}

func TestParkingRetriedCopiesReadsEachOnlyAFewTimes(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		names := make([]string, 100)
		for i := range names {
			names[i] = fmt.Sprint("n", i)
		}
		r.open(Config{Prefix: "s"})
		id := r.mustFanOut(Message{Subject: "g.v"}, names...)
		r.must(r.Park(t.Context(), id))
		r.put(Message{Subject: "x"})
		r.start()
		r.flush()
		r.close()

		db, err := testdb.Open(r.engine, r.path)
		r.must(err)
		defer db.Close()
		var records int
		o, err := New[store.Data](scanCounter{db, &records}, nil, Config{Name: "n1"})
		r.must(err)
		r.must(o.RetryDead(t.Context(), id))
		records = 0
		r.must(o.Park(t.Context(), id))
		if records < len(names) || records > 10*len(names) {
			t.Errorf("parking %d copies read %d records", len(names), records)
		}
	})
}
