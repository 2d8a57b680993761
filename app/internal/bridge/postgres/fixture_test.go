package postgres

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/testkit/pgtest"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// The table that most statements fill. It has no unique key.
const (
	createReadings = "CREATE TABLE readings (n serial, value int);"
	insertReading  = "INSERT INTO readings (value) VALUES (@data::int)"
	selectReadings = "SELECT value FROM readings ORDER BY n"
)

var arrival = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// message returns the one with a number in the series of the node n1.
func message(n int, data string) inbox.Message {
	id := ids.ID{N: uint64(n)}.String()
	return inbox.Message{ID: id, MessageID: id, Sender: "n1", Subject: "n1.level", Data: []byte(data), Time: arrival}
}

// numbered returns the messages from first to last, each with its number as its payload.
func numbered(first, last int) (batch []inbox.Message) {
	for n := first; n <= last; n++ {
		batch = append(batch, message(n, strconv.Itoa(n)))
	}
	return batch
}

// counting returns the numbers from 1 to last, as [pgtest.DB.Value] would.
func counting(last int) string {
	var all []string
	for _, m := range numbered(1, last) {
		all = append(all, string(m.Data))
	}
	return strings.Join(all, " ")
}

func parseURL(t testing.TB, text string) *url.URL {
	t.Helper()
	u, err := url.Parse(text)
	must(t, err)
	return u
}

// hub calls a destination as the frame does.
type hub struct {
	t       testing.TB
	to      *Destination
	timeout time.Duration
}

func newHub(t testing.TB, url, sql string) *hub {
	t.Helper()
	return hubAt(t, bridge.Endpoint{URL: url}, sql)
}

func hubAt(t testing.TB, e bridge.Endpoint, sql string) *hub {
	t.Helper()
	to, err := New(Options{Endpoint: e, SQL: sql, Scope: "default"})
	must(t, err)
	t.Cleanup(func() { to.Close() })
	return &hub{t: t, to: to, timeout: wait.Patience}
}

// try hands a batch over once, and returns the outcomes of the messages that were tried.
func (h *hub) try(batch []inbox.Message) inbox.Outcomes {
	ctx, cancel := context.WithTimeout(context.Background(), h.timeout)
	defer cancel()
	if err := h.to.Connect(ctx); err != nil {
		return inbox.Outcomes{inbox.Unavailable(err)}
	}
	err := h.to.Deliver(ctx, batch)
	if err == nil {
		return make(inbox.Outcomes, len(batch))
	}
	outcomes, _ := errors.AsType[inbox.Outcomes](err)
	return outcomes
}

// isOutage knows the inbox's mark by the error that it answers to.
func isOutage(err error) bool {
	for pending := []error{err}; len(pending) > 0; pending = pending[1:] {
		switch e := pending[0].(type) { //nolint:errorlint // This is the walk through the chain.
		case interface{ Unwrap() []error }:
			pending = append(pending, e.Unwrap()...)
		case interface{ Unwrap() error }:
			if fmt.Sprintf("%#v", e) == fmt.Sprintf("%#v", inbox.Unavailable(e.Unwrap())) {
				return true
			}
			pending = append(pending, e.Unwrap())
		}
	}
	return false
}

// deliver tries until no message is left, and returns the refusals and the outages on the way.
func (h *hub) deliver(batch []inbox.Message) (refusals, outages []error) {
	for deadline := time.Now().Add(wait.Patience); len(batch) > 0; {
		if time.Now().After(deadline) {
			h.t.Errorf("%d messages are left, after %v", len(batch), outages[max(len(outages)-1, 0):])
			break
		}
		for _, err := range h.try(batch) {
			if isOutage(err) {
				outages = append(outages, err)
				break
			}
			if batch = batch[1:]; err != nil && !errors.Is(err, inbox.ErrAlreadyApplied) {
				refusals = append(refusals, err)
			}
		}
	}
	return refusals, outages
}

// deliverAll expects neither a refusal nor an outage.
func (h *hub) deliverAll(batch []inbox.Message) {
	h.t.Helper()
	for len(batch) > 0 {
		for _, err := range h.try(batch) {
			if err != nil && !errors.Is(err, inbox.ErrAlreadyApplied) {
				h.t.Errorf("message %s: %v", batch[0].ID, err)
				return
			}
			batch = batch[1:]
		}
	}
}

// expectOutage returns the cause, which must have each of the words.
func (h *hub) expectOutage(batch []inbox.Message, words ...string) string {
	h.t.Helper()
	outcomes := h.try(batch)
	if len(outcomes) != 1 || !isOutage(outcomes[0]) {
		h.t.Fatalf("no outage, but %v", []error(outcomes))
	}
	expectWords(h.t, outcomes[0], words...)
	return outcomes[0].Error()
}

func expectWords(t testing.TB, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("%q is not in: %v", word, err)
		}
	}
}

func expectRows(t testing.TB, db *pgtest.DB, query, want string) {
	t.Helper()
	if got := db.Value(query); got != want {
		t.Errorf("%s\n got %.500s\nwant %.500s", query, got, want)
	}
}

// session runs sql on a connection that stays open until end is called, or the test ends.
func session(t testing.TB, db *pgtest.DB, sql string) (end func()) {
	t.Helper()
	conn, err := pgconn.Connect(wait.Context(t), db.URL)
	must(t, err)
	end = func() { conn.Close(context.Background()) }
	t.Cleanup(end)
	must(t, conn.Exec(wait.Context(t), sql).Close())
	return end
}

// awaitBackends waits until so many of the database's sessions meet a condition.
func awaitBackends(t testing.TB, db *pgtest.DB, n int, condition string) {
	t.Helper()
	wait.Until(t, condition, func() bool {
		return len(db.Rows("SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND "+condition)) == n
	})
}
