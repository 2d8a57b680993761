package httpapi

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/client"
)

func (r *rig) asNode() *rig {
	r.cfg.Role = app.RoleNode
	return r
}

func (r *rig) asHub() *rig {
	r.opts.Hub, r.cfg.Role, r.routes = hubOf(r.t, r.engine), app.RoleHub, nil
	return r
}

func desiring(items string, status int, has string) step {
	return step{call: postTx, body: `{"desire":[` + items + `]}`, status: status, has: has}
}

func reporting(items string, status int, has string) step {
	return step{call: postTx, body: `{"report":[` + items + `]}`, status: status, has: has}
}

func (s step) blaming(part string, index int) step {
	s.blames = at(part, index)
	return s
}

func (r *rig) shadow(path string) (s api.Shadow) {
	r.t.Helper()
	must(r.t, json.Unmarshal([]byte(r.run(step{call: "GET " + path, status: 200}).body), &s))
	return s
}

func TestAHubDesiresValuesAndSaysWhereEachComesFrom(t *testing.T) {
	onEngines(t, func(_ *testing.T, r *rig) {
		r.asHub().start().run(
			desiring(`{"target":"all","key":"a","value":1.10},{"target":"n1","key":"b","value":{ "n" : 12345678901234567890123, "s":"<&>" }},`+
				`{"target":"all","values":{"b":2,"c":3}}`, 200, `"warnings":["\"n1\" is not a group`),
			step{call: "GET /v1/shadow/n1", status: 200, has: `{"desired":{"a":1.10,"b":{"n":12345678901234567890123,"s":"<&>"},"c":3},"reported":{},"from":{"a":"all","b":"n1","c":"all"}`},
			step{call: "GET /v1/shadow/n2?prefix=b", status: 200, has: `{"desired":{"b":2},`},
			step{call: "GET /v1/shadow/n2", status: 200, has: `"warnings":["\"n2\" is not a group`},
			step{call: "GET /v1/fleet/targets", status: 200, has: `{"name":"all","keys":3,`},

			desiring(`{"target":"all","key":"a","value":null}`, 200, `{"ids":[],"versions":{}}`),
			step{call: "GET /v1/shadow/all", status: 200, has: `{"desired":{"b":2,"c":3},`},
			desiring(`{"target":"all","key":"e","value":5},{"target":"all","values":{"c":3,"d":4},"replace":true}`, 200, ""),
			step{call: "GET /v1/shadow/all", status: 200, has: `{"desired":{"c":3,"d":4,"e":5},`},
			desiring(`{"target":"all","values":{},"replace":true},{"target":"drift","key":"k","value":"v"}`, 200, ""),
			step{call: "GET /v1/shadow/drift", status: 200, has: `{"desired":{"k":"v"},`},
		)
	})
}

func TestAFaultyItemIsBlamedAndNothingOfItsTransactionCommits(t *testing.T) {
	onEngines(t, func(_ *testing.T, r *rig) {
		const good = `{"target":"all","key":"a","value":1},`
		r.asHub().start().run(
			desiring(good+`{"target":"all","key":"b"}`, 400, "the value is missing").blaming("desire", 1),
			desiring(good+`{"key":"b","value":1}`, 400, "the target is missing").blaming("desire", 1),
			desiring(good+`{"target":"all","values":{"a":1}}`, 400, `"a" is given twice`).blaming("desire", 1),
			desiring(good+`{"target":"all","key":"b","value":1,"values":{}}`, 400, "either").blaming("desire", 1),
			desiring(good+`{"target":"all","key":"b","value":1,"replace":true}`, 400, "replace needs values").blaming("desire", 1),
			desiring(good+`{"target":"a.b","key":"b","value":1}`, 400, `"a.b"`).blaming("desire", 1),
			desiring(good+`{"target":"all","value":1}`, 400, "key"),
			desiring(good+`{"target":"all","key":"b\n","value":1}`, 400, `"b\n"`),
			desiring(good+`{"target":"all","key":"big","value":"`+strings.Repeat("x", 64<<10)+`"}`, 413, `"big"`),
			step{call: postTx, body: `{"desire":[` + good + `{"target":"n1","values":{}}],"publish":[{"subject":"all.x","lane":"absent"}]}`, status: 400, blames: at("publish", 0)},
			step{call: postTx, body: `{"set":[{"key":"s","value":1}],"publish":[{"subject":"all.x"}],"desire":[{"target":">","key":"a","value":1}]}`, status: 400},
			step{call: "GET /v1/fleet/targets", status: 200, has: `{"targets":[]}`},
			step{call: "GET /v1/state/s", status: 404},
		)
		r.wantPending(0)
	})
}

func TestEachRoleRefusesWhatIsTheOthers(t *testing.T) {
	t.Parallel()
	newRig(t, "bolt").asHub().start().run(
		reporting(`{"key":"a","value":1}`, 400, "only a node reports").blaming("report", 0),
		step{call: "GET /v1/shadow", status: 404, has: "this is a hub"},
	)
	newRig(t, "bolt").asNode().start().run(
		desiring(`{"target":"all","key":"a","value":1}`, 400, "only a hub desires").blaming("desire", 0),
		step{call: "GET /v1/shadow/n1", status: 404, has: "this is a node"},
		step{call: "GET /v1/fleet/drift", status: 404, has: "this is a node"},
		step{call: "GET /v1/fleet/targets", status: 404, has: "this is a node"},
	)
}

func TestAReportCommitsWithALeaseAndStateOrNotAtAll(t *testing.T) {
	onEngines(t, func(_ *testing.T, r *rig) {
		r.asNode().start().publish("jobs.a", "")
		start := `{"done":["` + r.claim("jobs", "").Lease + `"],"set":[{"key":"s","value":1}],"report":[{"value":1,"key":`
		r.run(
			step{call: postTx, body: start + `""}]}`, status: 400, blames: at("report", 0)},
			step{call: "GET /v1/state/s", status: 404},
			step{call: postTx, body: start + `"a"}]}`, status: 200},
			step{call: postTx, body: start + `"b"}]}`, status: 409, blames: at("done", 0)},
			step{call: "GET /v1/shadow", status: 200, has: `"reported":{"a":1},`},
		)
	})
}

func TestARepeatedReportChangesNothingAndAnotherIsRefused(t *testing.T) {
	onEngines(t, func(_ *testing.T, r *rig) {
		keyed := func(s step) step {
			s.headers = []string{"Idempotency-Key", "k"}
			return s
		}
		r.asNode().start().run(
			keyed(reporting(`{"values":{"a":1,"b":null}}`, 200, "")),
			reporting(`{"key":"a","value":2}`, 200, ""),
			keyed(reporting(`{"values":{"b":null, "a":1}}`, 200, "")),
			keyed(reporting(`{"values":{"a":1}}`, 422, "")),
			step{call: "GET /v1/shadow", status: 200, has: `{"desired":{},"reported":{"a":2},"revision":`},
		)
	})
}

func TestMoreItemsThanOtherOperationsMayHaveCommitTogether(t *testing.T) {
	onEngines(t, func(_ *testing.T, r *rig) {
		var items, targets []string
		for i := range api.MaxOperations + 1 {
			items = append(items, fmt.Sprintf(`{"target":"all","key":"%d","value":0}`, i))
			targets = append(targets, fmt.Sprintf(`{"target":"%d","values":{}}`, i))
		}
		r.asHub().start().run(
			desiring(strings.Join(items, ","), 200, ""),
			desiring(strings.Join(targets, ","), 413, "more than 10000 targets"),
			step{call: "GET /v1/fleet/targets", status: 200, has: `"keys":10001,`},
		)
	})
}

func TestPagesOfAShadowAreOfOneRevision(t *testing.T) {
	onEngines(t, func(t *testing.T, r *rig) {
		r.asNode().start().run(reporting(`{"values":{"a":0,"p/1 &é":1,"p/2":2,"p/3":3,"z":4}}`, 200, ""))
		const path = "/v1/shadow?prefix=p/&limit=1&wait=1h&after="
		first := r.shadow(path)
		second := r.shadow(path + first.Next)
		third := r.shadow(path + second.Next)
		if got := fmt.Sprintf("%s %s %s %q", first.Reported, second.Reported, third.Reported, third.Next); got != `map[p/1 &é:1] map[p/2:2] map[p/3:3] ""` {
			t.Errorf("the pages are %s", got)
		}
		r.run(
			reporting(`{"key":"a","value":1}`, 200, ""),
			step{call: "GET " + path + first.Next, status: 409, has: "start again"},
			step{call: "GET " + path + "page.!", status: 400, has: "parameter after"},
			step{call: "GET /v1/shadow?limit=250001", status: 400, has: "1 to 250000"},
		)
	})
}

func TestTheClientStartsAgainIfTheValuesChangeBetweenPages(t *testing.T) {
	t.Parallel()
	r := newRig(t, "bolt").asNode().start()
	setAll := func(n int64) {
		value := json.RawMessage(fmt.Sprint(n))
		if _, err := r.client.Tx(t.Context(), api.Tx{Report: []api.Report{{Values: api.Values{"a": value, "b": value}}}}); err != nil {
			t.Error(err)
		}
	}
	// The proxy makes each key a page, and changes the values before so many of the later pages.
	var changes atomic.Int64
	proxy := httptest.NewServer(&httputil.ReverseProxy{Transport: &http.Transport{DisableKeepAlives: true}, Rewrite: func(p *httputil.ProxyRequest) {
		p.SetURL(&url.URL{Scheme: "http", Host: r.server.Addr()})
		p.Out.URL.RawQuery = "limit=1&after=" + p.In.FormValue("after")
		if p.In.FormValue("after") != "" && changes.Load() > 0 {
			setAll(changes.Add(-1))
		}
	}})
	defer proxy.Close()
	pager, err := client.New(client.Options{Addr: proxy.URL})
	must(t, err)
	defer pager.Close()

	setAll(9)
	changes.Store(2)
	got, err := pager.Shadow(t.Context(), "", "")
	if want := (api.Values{"a": []byte("0"), "b": []byte("0")}); err != nil || !reflect.DeepEqual(got.Reported, want) {
		t.Errorf("got %s, %v", got.Reported, err)
	}
	changes.Store(1000)
	if _, err := pager.Shadow(t.Context(), "", ""); err == nil || !strings.Contains(err.Error(), "the values changed each") {
		t.Errorf("values that never rest gave %v", err)
	}
}

// poll starts n long polls past the present revision, and returns when they all wait.
func (r *rig) poll(n int) (path string, answers chan api.Shadow) {
	path = "/v1/shadow?wait=1h&after=" + r.shadow("/v1/shadow").Revision
	answers = make(chan api.Shadow, n)
	for range n {
		go func() {
			var s api.Shadow
			resp, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + r.server.Addr() + path)
			if err == nil {
				defer resp.Body.Close()
				err = json.NewDecoder(resp.Body).Decode(&s)
			}
			if err != nil || resp.StatusCode != http.StatusOK {
				r.t.Errorf("a long poll gave %v, %v", resp, err)
			}
			answers <- s
		}()
	}
	eventually(r.t, "all are waiting", func() bool { return r.server.admission.waiters.Load() == int64(n) })
	return path, answers
}

func TestLongPollsAreWaitersThatEndAtAChangeTheirTimeOrAStop(t *testing.T) {
	onEngines(t, func(t *testing.T, r *rig) {
		r.opts.MaxConnections = 20
		old := r.asNode().start().shadow("/v1/shadow").Revision
		if s := r.shadow("/v1/shadow?wait=1ms&after=" + old); s.Revision != old {
			t.Errorf("revision %s became %s with no change", old, s.Revision)
		}
		r.run(reporting(`{"key":"a","value":1}`, 200, ""))

		const waiters = 16 // which is their limit, and more than may read at once
		path, answers := r.poll(waiters)
		r.run(
			step{call: "GET " + path, status: 503, has: "reads of shadows are waiting"},
			step{call: "GET /v1/shadow?wait=1h&after=" + old, status: 200, has: `"a":1`},
			step{call: "GET /v1/status", status: 200},
			reporting(`{"key":"a","value":2}`, 200, ""),
		)
		for range waiters {
			if s := receive(t, answers); string(s.Reported["a"]) != "2" {
				t.Errorf("a change gave %s", s.Reported)
			}
		}

		path, answers = r.poll(1)
		r.stop()
		if s := receive(t, answers); string(s.Reported["a"]) != "2" || !strings.HasSuffix(path, "="+s.Revision) {
			t.Errorf("a stop gave %+v to %s", s, path)
		}
	})
}

func TestShadowsShowInTheStatusAndTheMetricsOnlyOnceTheyAreUsed(t *testing.T) {
	onEngines(t, func(t *testing.T, r *rig) {
		r.asNode().start()
		if s, page := r.status().Shadow, r.run(step{call: "GET /metrics", status: 200}); s != nil || strings.Contains(page.body, "edgepost_shadow") {
			t.Errorf("the status has %+v, or the metrics tell of shadows", s)
		}
		r.run(
			reporting(`{"values":{"a":1,"b":2}}`, 200, ""),
			step{call: "GET /v1/status", status: 200, has: `"reported":{"keys":2,`},
			step{call: "GET /metrics", status: 200, has: "\nedgepost_shadow_keys{half=\"reported\"} 2\n"},
			step{call: "GET /metrics", status: 200, has: "\nedgepost_shadow_waiting{half=\"reported\"} 1\n"},
		)
	})
}

// FuzzShadowCursor holds that a page's cursor is read back, and that no text makes the parser panic.
func FuzzShadowCursor(f *testing.F) {
	f.Add("price/tea", "1.2")
	f.Add(pageMark+"Cg", "")
	f.Fuzz(func(t *testing.T, key, revision string) {
		if c, err := parseShadowCursor(key); err == nil && !c.paging() && c.revision != key {
			t.Errorf("%q became revision %q", key, c.revision)
		}
		want := shadowCursor{revision: revision, desired: place{key, revision}}
		if got, err := parseShadowCursor(want.String()); key != "" && !strings.Contains(key+revision, "\n") && (err != nil || got != want) {
			t.Errorf("%#v came back as %#v, %v", want, got, err)
		}
	})
}
