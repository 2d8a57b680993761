package httpapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/client"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

func TestEveryWayToPublishKeepsEveryField(t *testing.T) {
	onEngines(t, func(t *testing.T, r *rig) {
		r.cfg.Role = app.RoleNode
		r.start()
		want := outbox.Message{
			Subject: "a.b/c", Data: []byte("a=1&b\r\n\xff\x00"), Headers: map[string]string{"trace-ID": "x: y"},
			Event: "é 1", Key: "k", Version: 1<<64 - 1, Lane: "urgent", TTL: 36 * time.Hour, Receipt: true,
		}
		byClient, err := r.client.Publish(t.Context(), want, "")
		must(t, err)
		byTx, err := r.client.Tx(t.Context(), api.Tx{Publish: []api.Message{api.MessageOf(want)}})
		must(t, err)
		byHeaders := r.publish("a.b/c", string(want.Data), "Edgepost-Header", "trace-ID:x: y", "Edgepost-Event", "é 1", "Edgepost-Key", "k",
			"Edgepost-Version", "18446744073709551615", "Edgepost-Lane", "urgent", "Edgepost-TTL", "1.5d", "Edgepost-Receipt", "true")
		for _, id := range []string{byClient, byTx.IDs[0], byHeaders} {
			s, err := r.client.Message(t.Context(), id)
			must(t, err)
			if got, _ := s.Outbox(); !reflect.DeepEqual(got, want) {
				t.Errorf("%s is %+v, want %+v", id, got, want)
			}
		}
		replaced := r.publish("t?key=k&keep_latest", "1")
		r.publish("t?key=k", "2", "Edgepost-Keep-Latest", "true")
		r.run(step{call: "GET /v1/messages/" + replaced, status: 200, has: `"state":"dropped"`})
	})
}

func TestARefusedRequestNamesItsCauseAndChangesNothing(t *testing.T) {
	// second puts a message after one that is fine, and after a change of state.
	second := func(m string) string { return `{"set":[{"key":"k","value":1}],"publish":[{"subject":"ok"},` + m + `]}` }
	big := strings.Repeat("x", 1<<20)
	onEngines(t, func(_ *testing.T, r *rig) {
		r.opts.MaxBody = 2 << 20
		r.start().run(
			step{call: "GET /v2/status", status: 404, has: "no route"},
			step{call: "GET /v1/tx", status: 405, has: "takes POST"},
			step{call: "DELETE /v1/status", status: 405, has: "takes GET"},
			step{call: "POST /v1/publish/", status: 400, has: "subject"},
			step{call: "POST /v1/publish/a.*", status: 400, has: "subject"},
			step{call: "POST /v1/publish/a?kye=1", status: 400, has: `"kye"`},
			step{call: "POST /v1/publish/a?key=1;x", status: 400, has: "semicolon"},
			step{call: "POST /v1/publish/a?key=1", headers: []string{"Edgepost-Key", "2"}, status: 400, has: "given 2 times"},
			step{call: "POST /v1/publish/a?ttl=30", status: 400, has: "with a unit"},
			step{call: "POST /v1/publish/a?key=k&version=-1", status: 400, has: "version"},
			step{call: "POST /v1/publish/a?receipt=perhaps", status: 400, has: "true or false"},
			step{call: "POST /v1/publish/a?header=A", status: 400, has: "NAME:VALUE"},
			step{call: "POST /v1/publish/a?header=A:1&header=A:2", status: 400, has: "twice"},
			step{call: "POST /v1/publish/a", headers: []string{"Nats-Msg-Id", "1"}, status: 400, has: "reserved"},
			step{call: "POST /v1/publish/a", headers: []string{"Content-Encoding", "gzip"}, body: "x", status: 415, has: "gzip"},
			step{call: "POST /v1/publish/a", headers: []string{"Idempotency-Key", ""}, status: 400, has: "Idempotency-Key"},
			step{call: "POST /v1/publish/a", headers: []string{"Idempotency-Key", big[:256]}, status: 400, has: "255"},
			step{call: "POST /v1/publish/a", body: big + "x", status: 413, has: "size limit"},
			step{call: "POST /v1/publish/a", body: big + big + "x", status: 413, has: "2097152"},
			step{call: "POST /v1/inbox/jobs/claim", body: `{"max":5}`, status: 400, has: "no body"},
			step{call: "POST /v1/inbox/jobs/claim?max=1001", status: 400, has: "1 to 1000"},
			step{call: "POST /v1/inbox/nope/claim", status: 404, has: "nope"},
			step{call: "POST /v1/inbox/jobs/fail", body: `{"lease":"steps.1.1"}`, status: 400, has: "lease"},
			step{call: "POST /v1/outbox/replay", body: `{}`, status: 400, has: "name a stretch"},
			step{call: "GET /v1/outbox?since=yesterday", status: 400, has: "since"},
			step{call: "GET /v1/dead?direction=up", status: 400, has: "in or out"},
			step{call: "GET /v1/dead/jobs:x", status: 400, has: "ROUTE:SEQ"},
			step{call: "GET /v1/dead/jobs:1", status: 404},
			step{call: "GET /v1/tail", status: 409, has: "no link"},
			step{call: "GET /v1/state/", status: 400, has: "empty"},

			step{call: postTx, status: 400, has: "empty"},
			step{call: postTx, body: second(`{"subject":"a b"}`), status: 400, has: "publish[1]", blames: at("publish", 1)},
			step{call: postTx, body: second(`{"subject":"a","Data":"x"}`), status: 400, has: `"Data"`, blames: at("publish", 1)},
			step{call: postTx, body: second(`{"subject":"a","data":"\ud800"}`), status: 400, has: "surrogate", blames: at("publish", 1)},
			step{call: postTx, body: second(`{"subject":"a","data":"","data_base64":""}`), status: 400, has: "both", blames: at("publish", 1)},
			step{call: postTx, body: second(`{"subject":"a","data":"` + big + `"}`), status: 413, blames: at("publish", 1)},
			step{call: postTx, body: `{"check":[{"key":"k"}]}`, status: 400, has: "version is missing", blames: at("check", 0)},
			step{call: postTx, body: `{"set":[{"key":"k"}]}`, status: 400, has: "value is missing", blames: at("set", 0)},
			step{call: postTx, body: `{"set":[{"key":"k","value":1},{"key":"k","value":2}]}`, status: 400, has: "twice", blames: at("set", 1)},
			step{call: postTx, body: `{"set":[{"key":"k","value":1}],"delete":["k"]}`, status: 400, blames: at("delete", 0)},
			step{call: postTx, body: `{"set":[{"key":"k","value":1}],"delete":["a\nb"]}`, status: 400, has: "control", blames: at("delete", 0)},
			step{call: postTx, body: `{"set":[{"key":"` + big[:1025] + `","value":1}]}`, status: 400, has: "1024"},
			step{call: postTx, body: `{"set":[{"key":"k","value":"` + big + `"}]}`, status: 413, blames: at("set", 0)},
			step{call: postTx, body: `{"set":[{"key":"k","value":1}],"done":["jobs.1.1"]}`, status: 409, blames: at("done", 0)},
			step{call: postTx, body: `{"delete":[` + strings.Repeat(`"k",`, api.MaxOperations) + `"k"]}`, status: 413, has: "10000 operations"},

			step{call: "GET /v1/state", status: 200, has: `{"entries":[]}`},
		)
		r.wantPending(0)
	})
}

func TestAFullOutboxUndoesTheWholeTransaction(t *testing.T) {
	onEngines(t, func(_ *testing.T, r *rig) {
		r.cfg.Outbox.Quota, r.cfg.Outbox.MaxMessageSize = 1<<20, 400<<10
		m := `{"subject":"a","data":"` + strings.Repeat("x", 390<<10) + `"}`
		r.start().run(
			step{call: postTx, body: `{"set":[{"key":"k","value":1}],"publish":[` + m + "," + m + "," + m + `]}`, status: 507, blames: at("publish", 2)},
			step{call: "GET /v1/state/k", status: 404},
		)
		r.wantPending(0)
	})
}

func TestAVersionNeverComesTwice(t *testing.T) {
	set := func(checked int) string {
		return fmt.Sprintf(`{"check":[{"key":"k","version":%d}],"set":[{"key":"k","value":null}]}`, checked)
	}
	onEngines(t, func(_ *testing.T, r *rig) {
		r.start().run(
			step{call: postTx, body: `{}`, status: 200, has: `{"ids":[],"versions":{}}`},
			step{call: postTx, body: set(1), status: 409, has: "does not exist", blames: at("check", 0)},
			step{call: postTx, body: set(0), status: 200, has: `{"k":1}`},
			step{call: postTx, body: set(0), status: 409, has: "exists at version 1"},
			step{call: postTx, body: set(1), status: 200, has: `{"k":2}`},
			step{call: "GET /v1/state/k", status: 200, has: `{"key":"k","value":null,"version":2}`},
			step{call: postTx, body: `{"delete":["k","absent"]}`, status: 200},
			step{call: "GET /v1/state/k", status: 404},
		)
		r.stop()
		r.start().run(
			step{call: postTx, body: set(0), status: 200, has: `{"k":3}`},
			step{call: postTx, body: set(1), status: 409, has: "is at version 3"},
		)
	})
}

func TestKeysAndValuesComeBackAsTheyWereSent(t *testing.T) {
	keys := []string{".", "..", "/", "100%", "a b?c#d+e", "a%2Fb", "a/", "a/../b", "a//b", "a/b", "é"}
	const value = `{"n":123456789012345678901234567890.10,"z":-0,"a":1e300,"s":"<&>\u00e9\ud800"}`
	onEngines(t, func(t *testing.T, r *rig) {
		r.start()
		for _, key := range keys {
			_, err := r.client.Tx(t.Context(), api.Tx{Set: []api.Set{{Key: key, Value: json.RawMessage(value)}}})
			must(t, err)
			e, err := r.client.State(t.Context(), key)
			must(t, err)
			if e.Key != key || string(e.Value) != value {
				t.Errorf("key %q came back as %q with %s", key, e.Key, e.Value)
			}
		}
		r.run(
			step{call: "GET /v1/state/a//b", status: 200, has: `"key":"a//b"`},
			step{call: "GET /v1/state/a/../b", status: 200, has: `"key":"a/../b"`},
			step{call: "GET /v1/state?prefix=a/&after=b", status: 200, has: `{"entries":[]}`},
		)
		for prefix, want := range map[string][]string{"": keys, "a/": keys[6:10], "a/b": {"a/b"}, "x": nil} {
			var got []string
			for p := (client.Page{Limit: 2}); ; {
				page, err := r.client.ListState(t.Context(), prefix, p)
				must(t, err)
				for _, e := range page.Entries {
					got = append(got, e.Key)
				}
				p.After = page.Next
				if p.After == "" {
					break
				}
			}
			if !slices.Equal(got, want) {
				t.Errorf("prefix %q lists %q, want %q", prefix, got, want)
			}
		}
	})
}

func TestRacingWritersLoseNoUpdate(t *testing.T) {
	const writers, each = 6, 5
	onEngines(t, func(t *testing.T, r *rig) {
		r.start()
		var wg sync.WaitGroup
		for range writers {
			wg.Go(func() {
				for won := 0; won < each; {
					e, _ := r.client.State(t.Context(), "n")
					n, _ := strconv.Atoi(string(e.Value))
					_, err := r.client.Tx(t.Context(), api.Tx{
						Check:   []api.Check{{Key: "n", Version: &e.Version}},
						Set:     []api.Set{{Key: "n", Value: []byte(strconv.Itoa(n + 1))}},
						Publish: []api.Message{{Subject: "counted"}},
					})

					if err == nil {
						won++
					} else if !errors.Is(err, store.ErrConflict) {
						t.Error(err)
						return
					}
				}
			})
		}
		wg.Wait()
		r.run(step{call: "GET /v1/state/n", status: 200, has: `"value":30,"version":30`})
		r.wantPending(writers * each)
	})
}

func TestARepeatGetsTheFirstAnswerAndWritesNothing(t *testing.T) {
	k1, k2 := []string{"Idempotency-Key", "one"}, []string{"Idempotency-Key", `"two 2"`}
	onEngines(t, func(t *testing.T, r *rig) {
		publish := step{call: "POST /v1/publish/a?key=k", body: "x", headers: k1, status: 201}
		tx := step{call: postTx, body: `{"check":[{"key":"k","version":0}],"set":[{"key":"k","value":[1,2]}],"publish":[{"subject":"a"}]}`, headers: k2, status: 200}
		r.start().run(step{call: "POST /v1/publish/a.*", headers: k1, status: 400})
		first := []answer{r.run(publish), r.run(tx)}
		r.stop()
		r.start()

		files := func() []byte {
			db, err := os.ReadFile(r.path())
			must(t, err)
			wal, _ := os.ReadFile(r.path() + "-wal")
			return append(db, wal...)
		}
		before := files()
		tx.body = `{ "publish":[{"subject":"a"}], "set":[{"value":[1, 2],"key":"k"}], "check":[{"key":"k","version":0}] }`
		for i, s := range []step{publish, tx} {
			if again := r.run(s); again.body != first[i].body || again.header.Get("Idempotent-Replayed") != "true" || first[i].header.Get("Idempotent-Replayed") != "" {
				t.Errorf("the repeat got %v, and the first %v", again, first[i])
			}
		}
		r.run(
			step{call: publish.call, body: "y", headers: k1, status: 422, has: `"one"`},
			step{call: "POST /v1/publish/b?key=k", body: "x", headers: k1, status: 422},
			step{call: "POST /v1/publish/a?key=j", body: "x", headers: k1, status: 422},
			step{call: postTx, body: tx.body, headers: k1, status: 422},
		)
		if !bytes.Equal(files(), before) {
			t.Error("the store's files changed")
		}
		r.wantPending(2)
	})
}

func TestConcurrentRepeatsCommitOnce(t *testing.T) {
	onEngines(t, func(t *testing.T, r *rig) {
		r.start()
		const keys = 5
		var ids [keys * 8]string
		var wg sync.WaitGroup
		for i := range ids {
			wg.Go(func() {
				var err error
				ids[i], err = r.client.Publish(t.Context(), outbox.Message{Subject: "a"}, strconv.Itoa(i%keys))
				if err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		for i, id := range ids {
			if id != ids[i%keys] {
				t.Errorf("one key got %s and %s", id, ids[i%keys])
			}
		}
		r.wantPending(keys)
	})
}

func TestALeaseEndsOnce(t *testing.T) {
	onEngines(t, func(t *testing.T, r *rig) {
		r.start().run(step{call: "POST /v1/inbox/jobs/claim", body: "{}", status: 200, has: `{"messages":[]}`})
		r.publish("jobs.a?header=A:b", "\xff")
		lapsed := r.claim("jobs", "&lease=1ms")
		failed := r.claim("jobs", "")
		r.run(step{call: "POST /v1/inbox/jobs/fail", body: `{"lease":"` + failed.Lease + `","error":"busy","retry_after":"1ms"}`, status: 200})
		m := r.claim("jobs", "")
		if m.Attempt != 3 || string(m.DataBase64) != "\xff" || m.Data != nil || m.Headers["A"] != "b" || m.IdempotencyKey != lapsed.IdempotencyKey {
			t.Errorf("the third claim got %+v", m)
		}
		finish := func(lease, more string) string {
			return `{"done":["` + lease + `"],"set":[{"key":"k","value":1}],"publish":[{"subject":"reply"}` + more + `]}`
		}
		r.run(
			step{call: postTx, body: finish(lapsed.Lease, ""), status: 409, has: "lease has ended"},
			step{call: "POST /v1/inbox/jobs/fail", body: `{"lease":"` + failed.Lease + `"}`, status: 409},
			step{call: postTx, body: finish(m.Lease, `,{"subject":""}`), status: 400},
			step{call: postTx, body: finish(m.Lease, ""), status: 200, has: `{"k":1}`},
			step{call: postTx, body: finish(m.Lease, ""), status: 409, blames: at("done", 0)},
		)
		if s := r.status().Inbox["jobs"]; s.Done != 1 || s.Pending+s.Processing != 0 {
			t.Errorf("the route stands at %+v", s)
		}
		r.wantPending(2)
	})
}
