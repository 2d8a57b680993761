package joinfile

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/store"
)

func TestAJoinFileIsReadAsItWasMeantOrRefused(t *testing.T) {
	t.Parallel()
	const whole = `{"edgepost_join":1,"node":"n1","urls":["tls://h:1"],"routes":1,"up_prefix":"u","down_prefix":"d",` +
		`"up_stream":"U","down_stream":"D","password":"one two"}` + "\n"
	for text, want := range map[string]string{
		"\ufeff" + strings.Replace(whole, "two", "t\r\nwo", 1): "",
		whole + "-- \nSent from the till":                      "",
		whole + whole:                                          "more than one join file",
		strings.Replace(whole, "two", "tw\xf6", 1):             "not UTF-8",
		whole[:40] + "\x00\x00":                                "NUL bytes",
	} {
		path := filepath.Join(t.TempDir(), "n1.join")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		j, err := Read(path)
		if want == "" && (err != nil || j.Password != "one two") || want != "" && (!errors.Is(err, store.ErrInvalid) || !strings.Contains(err.Error(), want)) {
			t.Errorf("%q gave %+v, %v; want %q", text, j, err, want)
		}
	}
}

func FuzzAJoinFilesErrorsNeverQuoteItsSecret(f *testing.F) {
	f.Add([]byte(`{"edgepost_join":1,"node":"n1","urls":["tls://u:SECRET@h:1"],"routes":1,"password":"SECRET"}`))
	f.Add([]byte(`{"edgepost_join":1,"password":"SECRET`))
	f.Add([]byte(`{"edgepost_join":2}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		j, err := Parse(text)
		if err != nil && strings.Contains(err.Error(), "SECRET") && !strings.Contains(j.Node, "SECRET") {
			t.Error(err)
		}
	})
}
