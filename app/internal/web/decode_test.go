package web_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/web"
	"github.com/edgepost/edgepost/store"
)

func message(fields string) string { return `{"publish":[{` + fields + `}]}` }

func nested(depth int) string {
	depth -= 3 // the body, its list and the operation
	return `{"set":[{"value":` + strings.Repeat("[", depth) + strings.Repeat("]", depth) + `}]}`
}

// payloads maps bodies to the bytes that their one message must get.
var payloads = map[string]string{
	message(`"data":"plain"`):                    "plain",
	message(`"data":"\u00e9\ud83d\ude00\u0000"`): "é😀\x00",
	message(`"data":"\\ud800 \"]}\\"`):           `\ud800 "]}\`,
	message(`"data":"\ufffd�"`):                  "\ufffd\ufffd",
	message(`"d\u0061ta":"x"`):                   "x",
	message(`"data":null,"data_base64":"/wA="`):  "\xff\x00",
	"\ufeff" + message(`"data":"x"`):             "x",

	"\r\n{ \"done\" : [ ] ,\r\n\t\"publish\" : [ { \"version\" : 1 , \"headers\" : { } , \"data\" : \"x\" } ] }\r\n": "x",
}

// faults maps bodies to a part of the error that they must get.
var faults = map[string]string{
	" ":                                            "empty",
	"null":                                         "expected an object, found null",
	"[]":                                           "expected an object",
	"{} {}":                                        "line 1, column 4",
	"{\n\"done\":[],\n}":                           "line 3, column 1",
	"\xff\xfe{\x00}\x00":                           "UTF-16",
	`{"Publish":[]}`:                               `unknown field "Publish": use check, set, delete, publish, done`,
	`{"done":[],"d\u006fne":[]}`:                   `"done" is given twice`,
	`{"done":"x"}`:                                 "done: invalid JSON: expected an array",
	`{"delete":["a",null]}`:                        "delete[1]: invalid JSON: expected a string",
	"{\"set\":[{\"value\":\"\xff\"}]}":             "set[0].value: invalid JSON: it holds bytes that are not UTF-8",
	nested(api.MaxDepth + 1):                       "nested 101 deep",
	nested(20_000):                                 "depth",
	message("\"data\":\"\xe9\""):                   "not UTF-8",
	message(`"data":"\ud83d"`):                     `publish[0].data: invalid JSON: \ud83d is half`,
	message(`"data":"\ude00\ud83d"`):               "half",
	message(`"data":"\ud83d\u0041"`):               "half",
	message(`"data":{"sku":42}`):                   `expected a string, found {"sku":42}`,
	message(`"data_base64":[1]`):                   "base64",
	message(`"data_base64":"_w"`):                  "standard alphabet",
	message(`"version":1.5`):                       "whole number",
	message(`"version":"one"`):                     "whole number",
	message(`"version":""`):                        "whole number",
	message(`"version":-1`):                        "whole number",
	message(`"version":1e999999999`):               "whole number",
	message(`"version":4.0000000000000000001`):     "whole number",
	message(`"version":9007199254740992.0`):        "plain digits",
	message(`"version":18446744073709551616`):      "whole number",
	message(`"ttl":30`):                            "with a unit",
	message(`"receipt":1`):                         "true or false",
	message(`"headers":{"A":"1","A":"2"}`):         "twice",
	`{"report":[{"values":{"a":1,"\u0061":2}}]}`:   `report[0].values: invalid JSON: field "a" is given twice`,
	`{"report":[{"values":[]}]}`:                   "expected an object",
	"{\"desire\":[{\"values\":{\"a\":\"\xff\"}}]}": `key "a": it holds bytes that are not UTF-8`,
	message(`"headers":{"A":1}`):                   `publish[0].headers."A": `,
}

func TestDecodeKeepsAPayloadExactly(t *testing.T) {
	t.Parallel()
	for body, want := range payloads {
		var tx api.Tx
		if err := web.Decode([]byte(body), &tx); err != nil || string(tx.Publish[0].Bytes()) != want {
			t.Errorf("%q gave %+v, %v; want %q", body, tx, err, want)
		}
	}
}

func TestDecodeNamesWhatItRefuses(t *testing.T) {
	t.Parallel()
	for body, want := range faults {
		if err := web.Decode([]byte(body), new(api.Tx)); !errors.Is(err, store.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q gave %v, want %q", body, err, want)
		}
	}
}

func TestDecodeTakesABodyAtItsLimits(t *testing.T) {
	t.Parallel()
	for _, body := range []string{nested(api.MaxDepth), `{"done":[""],"delete":[""` + strings.Repeat(`,""`, api.MaxOperations-2) + `]}`} {
		if err := web.Decode([]byte(body), new(api.Tx)); err != nil {
			t.Errorf("%.40q: %v", body, err)
		}
	}
}

func TestDecodeReadsAVersionAsLibrariesWriteIt(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]uint64{
		`4.0`: 4, `"4"`: 4, `"4.00"`: 4, `1e+06`: 1e6, `1.0E7`: 1e7, `40e-1`: 4, `1.800000000000101e15`: 1800000000000101,
		`9007199254740993`: 1<<53 + 1, `"18446744073709551615"`: 1<<64 - 1,
	} {
		var tx api.Tx
		if err := web.Decode([]byte(message(`"version":`+text)), &tx); err != nil || *tx.Publish[0].Version != want {
			t.Errorf("%s gave %+v, %v", text, tx.Publish, err)
		}
	}
}

func TestDecodeCountsHeadersInEachMessageAndInAll(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		messages, headers int
		want              string
	}{{1, 16_001, "more than 16000 headers"}, {251, 1000, "more than 250000 headers"}} {
		var m strings.Builder
		for i := range c.headers {
			fmt.Fprintf(&m, `,"%x":""`, i)
		}
		body := `{"publish":[{}` + strings.Repeat(`,{"headers":{`+m.String()[1:]+`}}`, c.messages) + `]}`
		if err := web.Decode([]byte(body), new(api.Tx)); !errors.Is(err, store.ErrTooLarge) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

// FuzzDecode holds that what Decode takes, encoding/json reads the same way.
func FuzzDecode(f *testing.F) {
	f.Add([]byte(`{"check":[{"key":"a","version":7}],"set":[{"key":"a","value":{"n":[1e9,null]}}],"delete":["b"],"done":["c"],` +
		`"publish":[{"subject":"s","headers":{"A":"b"},"ttl":"1d1s","receipt":true,"keep_latest":false}]}`))
	f.Add([]byte(`{"desire":[{"target":"all","key":"a","value":null},{"target":"n1","values":{"b":1.10,"c":null},"replace":true}],"report":[{"values":{}}]}`))
	for _, seeds := range []map[string]string{payloads, faults} {
		for body := range seeds {
			f.Add([]byte(body[:min(len(body), 1000)]))
		}
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var got, want api.Tx
		if err := web.Decode(body, &got); err != nil {
			if status := api.ProblemOf(err).Status; status != 400 && status != 413 {
				t.Fatalf("status %d for %v", status, err)
			}
			return
		}
		err := json.Unmarshal(bytes.TrimPrefix(body, []byte("\ufeff")), &want)
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Type.Kind() == reflect.Uint64 {
			return // Decode knows more ways to write a version
		} else if err != nil {
			t.Fatalf("Decode took what encoding/json refuses: %v", err)
		}
		// Encoding makes an empty list the same as none.
		a, errA := json.Marshal(got)
		b, errB := json.Marshal(want)
		if errA != nil || errB != nil || !reflect.DeepEqual(a, b) {
			t.Fatalf("Decode read %s (%v), and encoding/json %s (%v)", a, errA, b, errB)
		}
	})
}
