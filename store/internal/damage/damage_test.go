package damage

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/store"
)

func TestFindingsAreBoundedAndTheFirstFaultStands(t *testing.T) {
	t.Parallel()
	var f Findings
	for seq := range uint64(maxFindings) {
		f.Record(0, seq, []byte("no checksum"))
	}
	if f.Severe != nil {
		t.Fatalf("a damaged record is severe: %v", f.Severe)
	}
	f.Key([]byte("first"), nil)
	f.Fault("file", "second")
	report, err := f.Verdict("db", nil)
	if len(report.Damage) != maxFindings || report.More != 2 || !errors.Is(err, store.ErrCorrupt) {
		t.Errorf("%d findings and %d more: %v", len(report.Damage), report.More, err)
	}
	if !strings.Contains(f.Severe.Error(), "first") {
		t.Error(f.Severe)
	}
}

func TestOnlyAStoreOrItsWreckIsOfTheRightKind(t *testing.T) {
	t.Parallel()
	const sqlite, letter = "SQLite format 3\x00", "a letter to a friend"
	for _, c := range []struct{ kind, content, beside, refusal string }{
		{"sqlite", sqlite, "-other", ""},
		{"bolt", sqlite, "-reserve", "open it with the engine sqlite"},
		{"bolt", letter, "-other", "check the path"},
		{"bolt", letter, "-reserve", ""},
		{"bolt", "", "-other", "empty or cut short"},
		{"bolt", "", "-reserve", ""},
	} {
		path := filepath.Join(t.TempDir(), "db")
		if err := errors.Join(os.WriteFile(path, []byte(c.content), 0o600), os.WriteFile(path+c.beside, nil, 0o600)); err != nil {
			t.Fatal(err)
		}
		file, err := os.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		err = CheckKind(c.kind, file, 1)
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v: %v", c, err)
		}
		file.Close()
	}
}
