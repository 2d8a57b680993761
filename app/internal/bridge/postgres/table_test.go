package postgres

import (
	"encoding/hex"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/pgtest"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

// payloads says of each whether jsonb can hold it, in a database in UTF-8.
var payloads = map[string]bool{
	`{"a": [1, -2.5e-3, true]}`: true, ` 7 `: true, `null`: true, `"é€"`: true, `"\u00e9"`: true, `"\ud83d\ude00"`: true,
	`"\\u0000"`: true, `"\ufffd"`: true, `1e999`: true, `1e131071`: true, nested(500): true, strings.Repeat("9", 2000): true,

	``: false, `plain text`: false, `{"a": 1} x`: false, "\ufeff{}": false, "\x00\xff": false, "\"\xe9\"": false,
	`"\u0000"`: false, `{"\u0000": 1}`: false, `"\ud83d"`: false, `"\ude00\ud83d"`: false, `"\ud83d\n"`: false, `NaN`: false,
	`1e131072`: false, `[1e-16384]`: false, `1e99999999999999999999`: false, nested(100_000): false, strings.Repeat("9", 140_000): false,
}

func TestAPayloadIsJSONBWhereItCanBeAndElseBytes(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	var batch []inbox.Message
	for payload := range payloads {
		batch = append(batch, message(len(batch)+1, payload))
	}
	newHub(t, db.URL, "").deliverAll(batch)
	rows := db.Rows("SELECT data IS NOT NULL, encode(bytes, 'hex') FROM edgepost_messages ORDER BY n")
	for i, m := range batch {
		want := "f|" + hex.EncodeToString(m.Data)
		if payloads[string(m.Data)] {
			want = "t|NULL"
		}
		if i >= len(rows) || rows[i] != want {
			t.Errorf("%.40q is not stored as %.40s", m.Data, want)
		}
	}
}

func TestARowHasItsMessagesValues(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	batch := numbered(1, 3)
	batch[0].ID, batch[0].Committed = "event-1", arrival.Add(-1500*time.Millisecond)
	batch[0].Headers = map[string]string{"Unit": "m\u00b3 \"a\\b\"\t"}
	batch[1].Sender = ""
	batch[2].Time = time.Time{}
	newHub(t, db.URL, "").deliverAll(batch)
	expectRows(t, db, "SELECT * FROM edgepost_messages WHERE n < 3 ORDER BY n",
		`event-1|n1|n1.level|2026-03-01 11:59:58.5+00|2026-03-01 12:00:00+00|{"Unit": "m³ \"a\\b\"\t"}|1|NULL|1 `+
			batch[1].ID+`||n1.level|2026-03-01 12:00:00+00|2026-03-01 12:00:00+00|{}|2|NULL|2`)
	expectRows(t, db, "SELECT time BETWEEN now() - interval '1 hour' AND now(), received FROM edgepost_messages WHERE n = 3", "t|NULL")
}

func TestNoTextFailsTheTableInAnyEncoding(t *testing.T) {
	t.Parallel()
	for encoding, want := range map[string]string{
		"UTF8":      `é|é|"é"|f €|€|"€"|f a\x00|a\x00|NULL|t \xff|\xff|NULL|t \u00e9|\u00e9|"é"|f`,
		"LATIN1":    `é|é|"é"|f \u20ac|\u20ac|NULL|t a\x00|a\x00|NULL|t \xff|\xff|NULL|t \u00e9|\u00e9|"é"|f`,
		"SQL_ASCII": `é|é|"é"|f €|€|"€"|f a\x00|a\x00|NULL|t \xff|\xff|NULL|t \u00e9|\u00e9|NULL|t`,
	} {
		t.Run(encoding, func(t *testing.T) {
			t.Parallel()
			db := pgtest.Database(t, "ENCODING "+encoding)
			var batch []inbox.Message
			for i, text := range []string{"é", "€", "a\x00", "\xff", `\u00e9`} {
				m := message(i+1, `"`+text+`"`)
				m.ID, m.Sender, m.Subject, m.Headers = text, text, text, map[string]string{text: text}
				batch = append(batch, m)
			}
			newHub(t, db.URL, "").deliverAll(batch)
			expectRows(t, db, "SELECT id, headers ->> subject, data, bytes IS NOT NULL FROM edgepost_messages WHERE sender = id ORDER BY n", want)
		})
	}
}

func TestATableThatIsDroppedIsMadeAgain(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	h := newHub(t, db.URL, "")
	h.deliverAll(numbered(1, 2))
	db.Exec("DROP TABLE edgepost_messages")
	h.expectOutage(numbered(3, 4), `"edgepost_messages" does not exist`)
	h.deliverAll(numbered(1, 4))
	db.Exec("DROP TABLE edgepost_applied")
	h.expectOutage(numbered(5, 5), `"edgepost_applied" does not exist`)
	h.deliverAll(numbered(5, 5))
	expectRows(t, db, "SELECT data FROM edgepost_messages ORDER BY n", "3 4 5")
}

func FuzzTheDatabaseAgreesOnWhatFitsJSONB(f *testing.F) {
	for payload := range payloads {
		f.Add([]byte(payload))
	}
	h := newHub(f, pgtest.Database(f).URL, "")
	must(f, h.to.Connect(wait.Context(f)))
	must(f, h.to.conn.Exec(wait.Context(f), "BEGIN").Close())
	f.Fuzz(func(t *testing.T, payload []byte) {
		fit := judgeJSON(payload, true)
		taken, err := probe(wait.Context(t), h.to.conn, "jsonb", [][]byte{append([]byte{}, payload...)})
		must(t, err)
		if fit == fitsSurely && !taken[0] || fit == fitsNever && taken[0] {
			t.Errorf("%.100q has the fitness %d, and the database says %v", payload, fit, taken[0])
		}
	})
}
