package pgapply

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/edgepost/edgepost/app/internal/applied"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/testkit/pgtest"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func connect(t testing.TB, db *pgtest.DB) *pgconn.PgConn {
	conn, err := pgconn.Connect(wait.Context(t), db.URL)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = Close(conn) })
	return conn
}

// apply returns how many of the messages were new.
func apply(t testing.TB, a *Applier, conn *pgconn.PgConn, batch ...inbox.Message) (written int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), wait.Patience)
	defer cancel()
	err := a.Prepare(ctx, conn)
	if err != nil {
		t.Fatal(err)
	}
	outcomes, _ := errors.AsType[inbox.Outcomes](a.Apply(ctx, conn, batch, func(_ context.Context, messages []inbox.Message) error {
		written += len(messages)
		return nil
	}))
	for _, err := range outcomes {
		if err != nil && !errors.Is(err, inbox.ErrAlreadyApplied) {
			t.Fatal(err)
		}
	}
	return written
}

func numbered(sender string, series, n int) inbox.Message {
	id := ids.ID{N: uint64(n)}
	binary.BigEndian.PutUint64(id.Series[:], uint64(series))
	return inbox.Message{ID: id.String(), MessageID: id.String(), Sender: sender}
}

func foreign(id string) inbox.Message { return inbox.Message{ID: id, MessageID: id} }

func TestMessagesThatTheInboxKeepsApartAreAppliedOnceEach(t *testing.T) {
	t.Parallel()
	conn := connect(t, pgtest.Database(t))
	batch := []inbox.Message{
		numbered("n1", 1, 1), numbered("n2", 1, 1), numbered("n1", 2, 1), numbered("n1", 1, 1+applied.BlockSize), numbered("n1", 1, 1<<62),
		foreign("7"), foreign("\x00\xff"), {ID: "7", MessageID: "7", Sender: "n1"}, {ID: "7"}, {ID: "8", MessageID: "7"},
		{ID: "7", Headers: map[string]string{"Ce-Source": "a"}}, {ID: "7", Headers: map[string]string{"ce_source": "b"}},
		{ID: "7", Data: []byte(`{"specversion": "1.0", "source": "a"}`)}, {ID: "7", Data: []byte(`{"specversion": "1.0", "source": "b"}`)},
	}
	for _, scope := range []string{"default", "n1/default"} {
		if first, second := apply(t, New(scope), conn, batch...), apply(t, New(scope), conn, batch...); first != len(batch) || second != 0 {
			t.Errorf("%s applied %d of %d, and then %d again", scope, first, len(batch), second)
		}
	}
}

// A change here would make an upgraded hub apply messages again.
func TestTheRecordKeepsItsStoredForm(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	apply(t, New("default"), connect(t, db), numbered("n1", 1, 5000), foreign("7"))
	const want = `0336ea0b-f151-7640-9f93-de57c55c0ee3|2|default|\x ` +
		`03be904f-42f6-ed51-9a06-6d3e9541f0f9|1|default|\x72880701 ` +
		`678fc4fd-731c-2f10-be89-e229ca0725e1|2|default|NULL`
	if got := db.Value("SELECT * FROM edgepost_applied ORDER BY key"); got != want {
		t.Errorf("the record is %s", got)
	}
}

func TestTheRecordForgetsWhatWasUsedLongestAgo(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	conn, a, other := connect(t, db), New("a"), New("b")
	a.maxRows = 20
	apply(t, other, conn, foreign("0"))
	for i := range 50 {
		apply(t, a, conn, numbered("restarting", i, 1), numbered("steady", 0, i+1))
	}
	for i := range 100 {
		apply(t, a, conn, foreign(strconv.Itoa(i)))
	}
	if got := db.Value("SELECT count(numbers) - 1, count(*) - count(numbers) <= 22 FROM edgepost_applied WHERE scope = 'a'"); got != "20|t" {
		t.Errorf("blocks, and whether the single IDs are few: %s", got)
	}
	if n := apply(t, a, conn, numbered("steady", 0, 1), numbered("restarting", 31, 1), foreign("80")) + apply(t, other, conn, foreign("0")); n != 0 {
		t.Errorf("%d that were used lately are forgotten", n)
	}
	if n := apply(t, a, conn, numbered("restarting", 0, 1), foreign("0")); n != 2 {
		t.Errorf("%d of the two oldest are forgotten", n)
	}
}

// BenchmarkRecord applies 10 million messages from 2,000 nodes, without autovacuum. A node's
// messages come in bursts, and a filter passes a share of them. Run it with -benchtime 1x.
func BenchmarkRecord(b *testing.B) {
	const total, nodes, batchSize = 10_000_000, 2000, 1000
	for _, c := range []struct{ burst, oneIn int }{{100, 1}, {1, 1}, {10, 2}, {10, 10}} {
		b.Run(fmt.Sprintf("burst=%d/passing=1in%d", c.burst, c.oneIn), func(b *testing.B) {
			db := pgtest.Start(b, "autovacuum=off").Database(b)
			conn, a := connect(b, db), New("default")
			last, batch := make([]int, nodes), make([]inbox.Message, batchSize)
			var tenths [10]time.Duration
			for sent := 0; sent < total; sent += batchSize {
				for i := range batch {
					node := (sent + i) / c.burst % nodes
					last[node]++
					for rand.N(c.oneIn) != 0 {
						last[node]++
					}
					batch[i] = numbered("n"+strconv.Itoa(node), node, last[node])
				}
				start := time.Now()
				apply(b, a, conn, batch...)
				tenths[sent/(total/10)] += time.Since(start)
			}
			size, _ := strconv.ParseFloat(db.Value("SELECT pg_total_relation_size('edgepost_applied')"), 64)
			b.ReportMetric(size/1e6, "MB")
			b.ReportMetric(total/10/tenths[0].Seconds(), "first-msg/s")
			b.ReportMetric(total/10/tenths[9].Seconds(), "last-msg/s")
		})
	}
}
