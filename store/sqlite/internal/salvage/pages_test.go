package salvage

import (
	"fmt"
	"strings"
	"testing"
)

func TestARecordIsDecodedOnlyIfItIsWhole(t *testing.T) {
	t.Parallel()
	m := readImage(strings.NewReader(""), 0, nil)
	// The header names a NULL, an integer of two bytes, the constant 1 and a text.
	const record = "\x05\x00\x02\x09\x11" + "\xff\xfe" + "hi"
	if values, ok := m.decode([]byte(record)); !ok || fmt.Sprintf("%v", values) != "[<nil> -2 1 hi]" {
		t.Errorf("got %v, %v", values, ok)
	}
	for n := range len(record) + 2 {
		if _, ok := m.decode([]byte(record + "x")[:n]); ok != (n == len(record)) {
			t.Errorf("with %d bytes, ok is %v", n, ok)
		}
	}
}
