package enrol

import (
	"bufio"
	"errors"
	"io"
	"strings"
	"testing"
)

func throughFirewall(in string) (string, error) {
	var out strings.Builder
	w := bufio.NewWriter(&out)
	err := firewall(w, bufio.NewReader(strings.NewReader(in)), &meter{node: "n1"}, newStrider())
	w.Flush()
	return out.String(), err
}

var (
	allowed = []string{
		"PING\r\nSUB _INBOX_n1.a 1\r\nUNSUB 1\r\nPONG\r\n",
		"PUB up.n1.a 0\r\n\r\n",
		"PUB up.n1.a _INBOX_n1.x 20\r\nPUB a down.all.x 0\r\n\r\n",
		"HPUB up.n1.a _INBOX_n1.x 28 30\r\nNATS/1.0\r\nNats-Msg-Id: 1\r\n\r\nhi\r\n",
	}
	forbidden = []string{
		"PUB up.n1.a down.all.x 0\r\n\r\n",
		"pub up.n1.a down.all.x 0\r\n\r\n",
		"PUB up.n1.a\tdown.all.x 0\r\n\r\n",
		"PUB  up.n1.a down.all.x 0\r\n\r\n",
		"PUB up.n1.a _INBOX_n10.x 0\r\n\r\n",
		"PING\nPUB up.n1.a down.all.x 0\r\n\r\n",
		"PUB up.n1.a -1\r\n",
		"HPUB up.n1.a 5 1\r\n",
		"CONNECT {}\r\n",
	}
)

func TestTheFirewallPassesOrdinaryTrafficUnchangedAndNothingElse(t *testing.T) {
	for _, in := range allowed {
		if out, err := throughFirewall(in); out != in || !errors.Is(err, io.EOF) {
			t.Errorf("%q became %q: %v", in, out, err)
		}
	}
	for _, in := range forbidden {
		if out, err := throughFirewall(in); out != "" || !errors.Is(err, errForbidden) {
			t.Errorf("%q became %q: %v", in, out, err)
		}
	}
}

func FuzzTheFirewallOnlyEverCutsShort(f *testing.F) {
	for _, in := range append(allowed, forbidden...) {
		f.Add(in)
	}
	f.Fuzz(func(t *testing.T, in string) {
		if out, _ := throughFirewall(in); !strings.HasPrefix(in, out) {
			t.Errorf("%q became %q", in, out)
		}
	})
}
