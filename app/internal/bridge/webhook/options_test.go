package webhook

import (
	"errors"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app/internal/bridge"
)

func TestAMalformedSettingIsRefusedByItsKeyWithoutItsValue(t *testing.T) {
	t.Parallel()
	at := func(url string) Options { return Options{Endpoint: bridge.Endpoint{URL: url}} }
	good := bridge.Endpoint{URL: "https://127.0.0.1/T0KEN"}
	header := func(name, value string) Options {
		return Options{Endpoint: good, Headers: map[string]string{name: value, "X-Plant": "7"}}
	}
	for key, cases := range map[string][]Options{
		"to": {
			at("ftp://127.0.0.1/T0KEN"), at("http:///T0KEN"), at("http://127.0.0.1/T0KEN%zz"), at("http://u:T0KEN/x@127.0.0.1"),
			at("http://127.0.0.1/a#T0KEN"), at("http://127.0.0.1/?a=T0KEN b"), at("http://127.0.0.1:70000/T0KEN"),
			at("http://bücher.test/T0KEN"), at("http://127.0.0.1/T0KEN\n"),
			{Endpoint: bridge.Endpoint{URL: "http://127.0.0.1/T0KEN", CAFile: "ca.pem"}},
		},
		"secret": {
			{Endpoint: good, Secret: "T0KEN"}, {Endpoint: good, Secret: "whsec_T0KEN!"}, {Endpoint: good, Secret: "whsec_T0KENabc"},
			{Endpoint: good, Secret: " "}, {Endpoint: good, Secret: secret + " T0KEN"},
		},
		"headers": {
			header("webhook-id", "T0KEN"), header("EDGEPOST-From", "T0KEN"), header("host", "T0KEN"), header("Content-Length", "1"),
			header("Authorization: T0KEN", ""), header("", "T0KEN"), header("X-Key", "T0KEN\r\nX: y"), header("x-plant", "T0KEN"),
			{Endpoint: bridge.Endpoint{URL: "http://u:T0KEN@127.0.0.1"}, Headers: map[string]string{"authorization": "T0KEN"}},
		},
		"password-file": {{Endpoint: bridge.Endpoint{URL: good.URL, PasswordFile: "file"}, Secret: secret}},
		"concurrency":   {{Endpoint: good, Concurrency: -1}},
	} {
		for _, o := range cases {
			_, err := New(o)
			if bad, ok := errors.AsType[*bridge.SettingError](err); !ok || bad.Key != key || strings.Contains(err.Error(), "T0KEN") {
				t.Errorf("%+v: got %v, want an error about %s", o, err, key)
			}
		}
	}
}

func FuzzNoSettingsErrorShowsItsSecret(f *testing.F) {
	f.Add("https://u:", "@127.0.0.1/a?b=c", "whsec_", "X-Key")
	f.Add("http://127.0.0.1/%zz", "#", secret+" ", "a: ")
	f.Add("http://[::1]:", "/", "", "Host")
	f.Fuzz(func(t *testing.T, before, after, key, header string) {
		const token = "T0KEN"
		if strings.Contains(header, token) {
			return
		}
		_, err := New(Options{Endpoint: bridge.Endpoint{URL: before + token + after}, Secret: key + token, Headers: map[string]string{header: token}})
		if err != nil && (!errors.As(err, new(*bridge.SettingError)) || strings.Contains(err.Error(), token)) {
			t.Errorf("got %v", err)
		}
	})
}
