package cli

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/web"
)

// awaitSaying repeats a command until its output matches the pattern.
func (n *node) awaitSaying(pattern string, args ...string) {
	n.t.Helper()
	matches := regexp.MustCompile(pattern).MatchString
	eventually(n.t, fmt.Sprintf("%q to say %s", args, pattern), func() bool { return matches(n.says("", args...)) })
}

func TestValuesGoFromAHubToANodeAndBackAndDriftIsNamed(t *testing.T) {
	onBothEngines(t, func(t *testing.T, hub *node) {
		hub.startHub("--nats-listen", "127.0.0.1:0")
		till := newNode(t, hub.engine)
		till.start("--join", hub.enroll("till", "--group", "coast"), "--shadow-quota", "2kB")
		hub.enroll("spare")
		if text := hub.says("", "status") + till.says("", "status"); strings.Contains(text, "values") {
			t.Errorf("with no shadows in use, the statuses are:\n%s", text)
		}

		hub.says("Set 3 keys for all.", "shadow", "desire", "all", "--file", hub.file("a.json", `{"tea": 2.50, "jam": 4, "old": 1}`))
		hub.says("Set 2 keys for all, and removed any other.", "shadow", "desire", "all", "--replace", "--file", hub.file("b.json", `{"tea": 2.50, "jam": 4}`))
		hub.says(`{"target":"coast","set":1,"removed":0}`, "shadow", "desire", "coast", "tea", "2.90", "--json")
		hub.says("Set frost to -5 for till.", "shadow", "desire", "till", "frost", "-5")
		hub.says(`Set open to "-1" for spare.`, "shadow", "desire", "spare", "open", "--string", "-1")
		till.awaitSaying(`^KEY +DESIRED +REPORTED\nfrost +-5 +-\njam +4 +-\ntea +2\.90 +-$`, "shadow", "show")
		hub.awaitSaying(`^TARGET +KEYS +SIZE\nall +2 .*\ncoast +1 .*\nspare +1 .*\ntill +1 `, "shadow", "show")

		till.says(`Set tea to "free\u202e".`, "shadow", "report", "tea", "free\u202e")
		hub.awaitSaying(`\ntea +2\.90 +"free\\u202e" +coast$`, "shadow", "show", "till", "--prefix", "t")
		till.says("", "shadow", "report", "version", "7")
		hub.awaitSaying(`\nversion +- +7 +-$`, "shadow", "show", "till")
		hub.awaitSaying(`\nspare +lags .*\ntill +disagrees +tea is "free\\u202e", not 2\.90$`, "shadow", "drift")
		hub.says("Nodes that drift: 1 lagging, 1 disagreeing", "status")
		hub.wantMetric(`edgepost_shadow_node_drift{node="spare",reason="lagging"} 1`)
		hub.wantMetric(`edgepost_shadow_node_drift{node="till",reason="disagreeing"} 1`)
		hub.wantMetric(`edgepost_shadow_drift_nodes{reason="stalled"} 0`)
		till.wantMetric(`edgepost_shadow_quota_bytes{half="desired"} 2000`)

		hub.says("", "shadow", "desire", "till", "big", strings.Repeat("x", 3000))
		till.awaitSaying(`Desired values are stalled: .*quota`, "status")
		till.wantMetric(`edgepost_shadow_stalled{half="desired"} 1`)
		hub.awaitSaying(`\ntill +stalled.*quota`, "shadow", "drift")
		hub.says("Desired values are stalled: node till", "status")
		hub.says("There is none of the 3 keys for till now.", "shadow", "desire", "till", "--rm", "big", "absent", "frost")
		till.awaitSaying(`^\{"desired":\{"jam":4,"tea":2\.90\},`, "shadow", "show", "--json")

		hub.says("", "fleet", "revoke", "till")
		hub.says(`{"desired":{"jam":4,"tea":2.50},"reported":{},`, "shadow", "show", "till", "--json")
		_, _, stderr := command(strings.NewReader(`{"a":1}`), "shadow", "desire", "till", "--file", "-", "--data", hub.data)
		if !strings.HasPrefix(stderr, `edgepost: warning: "till" is not a group`) {
			t.Errorf("a value for a revoked node gave %q", stderr)
		}
		hub.fails(`"\xff" is not UTF-8`, "shadow", "desire", "all", "\xff", "1")
		hub.fails("edgepost: invalid: this is a hub", "shadow", "report", "a", "1")
		till.fails("this is a node", "shadow", "show", "till")
	})
}

func TestPagesOfOneHalfGoOnWhileTheOtherChanges(t *testing.T) {
	t.Parallel()
	hub, till := newNode(t, "bolt"), newNode(t, "bolt")
	hub.startHub("--nats-listen", "127.0.0.1:0")
	till.start("--join", hub.enroll("till"))
	hub.says("", "shadow", "desire", "all", "--file", hub.file("a.json", `{"a":1,"b":2,"c":3}`))
	till.awaitSaying(`\nc +3`, "shadow", "show")
	for n, path := range map[*node]string{till: "/v1/shadow", hub: "/v1/shadow/till"} {
		report := func(value string) {
			till.says("", "shadow", "report", "z", value)
			hub.awaitSaying(`\nz +- +`+value, "shadow", "show", "till")
		}
		var first, second api.Shadow
		report("1")
		firstErr := json.Unmarshal([]byte(n.get(path+"?limit=2")), &first)
		report("2")
		secondErr := json.Unmarshal([]byte(n.get(path+"?limit=2&after="+first.Next)), &second)
		got := fmt.Sprintf("%s %s %s %s %q %v %v", first.Desired, first.Reported, second.Desired, second.Reported, second.Next, firstErr, secondErr)
		if got != `map[a:1 b:2] map[z:1] map[c:3] map[] "" <nil> <nil>` || second.Revision != first.Revision {
			t.Errorf("%s has the pages %s, of the revisions %s and %s", path, got, first.Revision, second.Revision)
		}
	}
}

func TestTheMetricsNameANodeThatLacksTheRemovalOfTheLastValue(t *testing.T) {
	t.Parallel()
	hub, till := newNode(t, "bolt"), newNode(t, "bolt")
	hub.startHub("--nats-listen", "127.0.0.1:0")
	till.start("--join", hub.enroll("till"))
	hub.says("", "shadow", "desire", "all", "a", "1")
	hub.awaitSaying(`^\[\]$`, "shadow", "drift", "--json")
	till.stop()
	hub.says("", "shadow", "desire", "all", "--rm", "a")
	hub.wantMetric(`edgepost_shadow_node_drift{node="till",reason="lagging"} 1`)
}

func TestAValueIsJSONOrElseTextButNeverBrokenJSON(t *testing.T) {
	t.Parallel()
	for arg, want := range map[string]string{
		"open": `"open"`, "-5": "-5", "1.10": "1.10", "12345678901234567890123": "12345678901234567890123", " null\r": "null",
		"007": `"007"`, "1,5": `"1,5"`, "": `""`, `"5"`: `"5"`, `{ "a": [1, 2] }`: `{"a":[1,2]}`, "<a> & 'b'": `"<a> & 'b'"`,
		`{"a":1`: "", `{a:1}`: "", ` [1,]`: "", `"open`: "", `'{a:1}'`: "", "\xff": "", "\"\xff\"": "",
	} {
		if got, err := parseValue(arg, false); string(got) != want || (err != nil) != (want == "") {
			t.Errorf("%q gave %s, %v; want %s", arg, got, err, want)
		}
	}
}

func FuzzParseValue(f *testing.F) {
	f.Add(`{"a":1`)
	f.Add("null")
	f.Fuzz(func(t *testing.T, arg string) {
		if value, err := parseValue(arg, false); err == nil && !json.Valid(value) {
			t.Errorf("%q gave %q", arg, value)
		}
		var text string
		if value, _ := parseValue(arg, true); utf8.ValidString(arg) && (json.Unmarshal(value, &text) != nil || text != arg) {
			t.Errorf("as text, %q gave %q", arg, value)
		}
	})
}

func TestAFileOfValuesIsReadHoweverItWasSavedOrRefusedWithItsFault(t *testing.T) {
	t.Parallel()
	const file = "{\r\n  \"thé\": 2.50,\r\n  \"jam\": null\r\n}\r\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(file)
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{
		file: "map[jam:null thé:2.50]", "\ufeff" + file: "map[jam:null thé:2.50]", wide: "map[jam:null thé:2.50]",
		"\n": "it is empty", `{"a":1,"a":2}`: `"a" is given twice`, "[1]": "expected an object", "null": "expected an object",
		"{\n\"a\":1,\n": "line 2,", "{}\n{}": "line 2, column 1", "{\n\"th\xe9\":1}": "line 2: the text is not UTF-8",
	} {
		values, err := readValues(t.Context(), strings.NewReader(text), "-")
		if got := fmt.Sprintf("%s %v", values, err); !strings.Contains(got, want) {
			t.Errorf("%q gave %s, want %s", text, got, want)
		}
	}
}

func TestShadowCommandsRefuseArgumentsThatWouldBeIgnored(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bolt")
	for args, want := range map[string]string{
		"desire all": "give a key", "desire all k": "needs a value", "desire all k a b": `"b" follows the value`,
		"desire all k 1 --replace": "needs --file", "desire all k --file f": "takes no key", "desire all --rm --file f": "takes no key",
		"report k --rm --string": "no --string", `report k {"a":1`: "broken JSON",
	} {
		expect(t, exitUsage, want, append([]string{"shadow"}, append(strings.Fields(args), "--data", n.data)...)...)
	}
	n.fails("no node is running on", "shadow", "report", "k", "-.5")
	n.fails("no node is running on", "shadow", "show")
}

// The server has the routes and the transaction of the last release without shadows.
func TestAnEarlierReleaseIsNamedAsTheCauseOfARefusal(t *testing.T) {
	t.Parallel()
	type oldTx struct {
		Set []api.Set `json:"set"`
	}
	old := httptest.NewServer(&web.Mux{Routes: []web.Route{
		{Method: http.MethodGet, Path: "/v1/status", Handle: func(*web.Request) (any, error) { return api.Status{}, nil }},
		{Method: http.MethodPost, Path: "/v1/tx", MaxBody: api.MaxBody, Handle: web.WithBody(func(*web.Request, oldTx) (any, error) { return api.Committed{}, nil })},
	}})
	defer old.Close()
	for _, args := range []string{"desire all k 1", "report k 1", "show", "show n1", "drift"} {
		expect(t, exitFailed, "it is an earlier release", append([]string{"shadow"}, append(strings.Fields(args), "--addr", old.URL)...)...)
	}
}

func TestDriftSaysWhichNodesCannotTakeValues(t *testing.T) {
	t.Parallel()
	row := driftRow(api.DriftingNode{Node: "old", Lags: true, Unsupported: true})
	if row[1] != "cannot take values" {
		t.Errorf("got %q", row)
	}
}
