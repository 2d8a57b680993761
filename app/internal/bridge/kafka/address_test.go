package kafka

import (
	"fmt"
	"net"
	"net/url"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app/internal/bridge"
)

func TestAURLNamesBrokersAndALogin(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"kafka://a":                                 "[a:9092] false : []",
		"KAFKAS://a:1, b.example,[::1]:3/":          "[a:1 b.example:9092 [::1]:3] true : []",
		"kafka://ann:p%2Fw,d@x@a:1,b:2":             "[a:1 b:2] false ann:p/w,d@x [SCRAM-SHA-512 SCRAM-SHA-256]",
		"kafkas://$ConnectionString:a+b=@a":         "[a:9092] true $ConnectionString:a+b= [SCRAM-SHA-512 SCRAM-SHA-256 PLAIN]",
		"kafka://ann:secret@a:1?sasl=scram-sha-256": "[a:1] false ann:secret [SCRAM-SHA-256]",
	} {
		a, err := parseAddress("to", bridge.Endpoint{URL: text})
		if got := fmt.Sprintf("%v %v %s:%s %v", a.brokers, a.tls, a.user, a.password, a.mechanisms); err != nil || got != want {
			t.Errorf("%s gives %s (%v), want %s", text, got, err, want)
		}
	}
}

func TestMalformedSettingsOfASourceAreNamedWithoutTheirSecrets(t *testing.T) {
	t.Parallel()
	from := func(url string) SourceOptions {
		return SourceOptions{Endpoint: bridge.Endpoint{URL: url}, Topic: "t", Subject: "s"}
	}
	plain := from("kafka://a").Endpoint
	for opts, want := range map[SourceOptions]string{
		from("kafka://"):                                            "from: the URL needs one or more brokers",
		from("kafka://a,,b"):                                        "from: the URL needs one or more brokers",
		from("kafka://a:1,kafka://b:2"):                             "from: the URL needs one or more brokers",
		from("kafka://a:65536"):                                     "from: the URL needs one or more brokers",
		from("kafka://ann:hunter2"):                                 "from: the URL needs one or more brokers",
		from("kafka://ann:12/hunter2@a"):                            "from: the URL is malformed",
		from("kafka://ann:hunter2%@a"):                              "from: the URL is malformed",
		from("kafka://a/orders"):                                    "from: the URL takes no path",
		from("kafka://a?password=hunter2"):                          "from: the URL takes one parameter",
		from("kafka://ann:hunter2@a?sasl=gssapi"):                   "from: the URL takes one parameter",
		from("kafka://:hunter2@a"):                                  "from: a login needs a user name",
		from("kafka://a?sasl=plain"):                                "from: a login needs a user name",
		from("kafka://ann@a"):                                       "from: the user needs a password",
		{Endpoint: bridge.Endpoint{URL: "kafka://a", CAFile: "ca"}}: "from: ca, cert and key need TLS",
		{Endpoint: plain}:                                           "from: Kafka needs the key topic",
		{Endpoint: plain, Topic: "a,b"}:                             `topic: "a,b" is a list or a pattern, and a source reads one topic`,
		{Endpoint: plain, Topic: "a b"}:                             `topic: "a b" is not the name of a topic`,
		{Endpoint: plain, Topic: "t", Subject: "{file}"}:            "subject: ",
	} {
		if _, err := NewSource(opts); err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v gives %v, want %q", opts, err, want)
		}
	}
}

func FuzzAURLKeepsItsLoginApartFromItsBrokers(f *testing.F) {
	f.Add("ann", "p@ss/w:rd,?#%", "a:1,[::1]?sasl=plain")
	f.Fuzz(func(t *testing.T, user, password, rest string) {
		a, err := parseURL("kafka://" + url.UserPassword(user, password).String() + "@" + rest)
		if err != nil || strings.Contains(rest, "@") {
			return
		}
		if a.user != user || a.password != password || len(a.brokers) == 0 {
			t.Fatalf("it is read as %+v", a)
		}
		for _, broker := range a.brokers {
			if host, _, err := net.SplitHostPort(broker); err != nil || !strings.Contains(rest, host) {
				t.Fatalf("it names the broker %q: %v", broker, err)
			}
		}
	})
}
