package httpapi

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// setTo is an item of "set" whose entry counts as so many bytes.
func setTo(key string, bytes int) string {
	return fmt.Sprintf(`{"key":%q,"value":%q}`, key, strings.Repeat("x", bytes-32-len(key)-len(`""`)))
}

func setting(status int, items ...string) step {
	return step{call: postTx, body: `{"set":[` + strings.Join(items, ",") + `]}`, status: status}
}

func (r *rig) restartWithQuota(quota int64) {
	r.stop()
	r.opts.StateQuota = quota
	r.start()
}

func (r *rig) wantStateBytes(n int64) {
	r.t.Helper()
	if use := r.status().State; use == nil || use.Bytes != n || use.Quota != r.opts.StateQuota {
		r.t.Errorf("the state's use is %+v, want %d of %d", use, n, r.opts.StateQuota)
	}
}

func TestATransactionIsHeldToTheStateQuotaByItsResult(t *testing.T) {
	onEngines(t, func(_ *testing.T, r *rig) {
		r.opts.StateQuota = 1000
		r.start().run(
			setting(200, setTo("a", 600), setTo("b", 400)),
			step{
				call: postTx, body: `{"set":[` + setTo("c", 401) + `],"delete":["b"],"publish":[{"subject":"x","data":"1"}]}`,
				status: 507, has: "uses 1000 bytes of its quota of 1000, and this would add 1;",
			},
			step{call: "GET /v1/state/b", status: 200},
			step{call: "GET /v1/state/c", status: 404},
			step{call: postTx, body: `{"set":[` + setTo("c", 400) + `],"delete":["b","b","absent"]}`, status: 200},
			setting(200, setTo("c", 800), setTo("a", 100)),
			// This one fails after its state was counted.
			step{call: postTx, body: `{"delete":["c"],"publish":[{"subject":"x","data":"1","lane":"absent"}]}`, status: 400},
			step{call: "GET /metrics", status: 200, has: "\nedgepost_state_bytes 900\n"},
			step{call: "GET /metrics", status: 200, has: "\nedgepost_state_quota_bytes 1000\n"},
		)
		r.wantPending(0)
		r.wantStateBytes(900)
	})
}

func TestTheStateQuotaCountsWhatWasWrittenWithoutIt(t *testing.T) {
	onEngines(t, func(t *testing.T, r *rig) {
		r.start().run(setting(200, setTo("a", 500), setTo("b", 500)))
		if use, page := r.status().State, r.run(step{call: "GET /metrics", status: 200}); use != nil || strings.Contains(page.body, "edgepost_state_") {
			t.Errorf("with no quota, the status has %+v, or the metrics tell of the state", use)
		}
		r.restartWithQuota(2000)
		r.run(setting(200, setTo("c", 300)))
		r.wantStateBytes(1300)

		r.restartWithQuota(0)
		r.run(setting(200, setTo("a", 100), setTo("d", 2000)))

		r.restartWithQuota(200)
		r.wantStateBytes(2900)
		r.run(
			setting(507, setTo("a", 101)),
			setting(200, setTo("a", 100)),
			setting(200, setTo("d", 1000)),
			step{call: postTx, body: `{"delete":["b"]}`, status: 200},
			step{call: postTx, body: `{"publish":[{"subject":"x","data":"1"}]}`, status: 200},
		)
		r.wantStateBytes(1400)
	})
}

func TestWritersThatShareCommitsFillTheStateQuotaExactly(t *testing.T) {
	onEngines(t, func(t *testing.T, r *rig) {
		r.opts.StateQuota = 1000
		r.start()
		var writers sync.WaitGroup
		var stored atomic.Int64
		for i := range 30 {
			writers.Go(func() {
				if r.postStatus(setting(0, setTo(fmt.Sprint(i), 100)).body) == http.StatusOK {
					stored.Add(1)
				}
			})
		}
		writers.Wait()
		if n := stored.Load(); n != 10 {
			t.Errorf("%d entries of 100 bytes were stored, want 10", n)
		}
		r.wantStateBytes(1000)
	})
}

func (r *rig) postStatus(tx string) int {
	req := httptest.NewRequest(http.MethodPost, "http://"+r.server.Addr()+"/v1/tx", strings.NewReader(tx))
	req.RequestURI, req.Close = "", true
	resp, err := (&http.Transport{}).RoundTrip(req)
	if err != nil {
		r.t.Error(err)
		return 0
	}
	defer resp.Body.Close()
	return resp.StatusCode
}
