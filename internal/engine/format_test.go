package engine

import "testing"

func TestChecksumIsCRC32COfPlaceAndValue(t *testing.T) {
	t.Parallel()
	// The check value that the definition of CRC-32C gives for "123456789".
	const want = "9\xe3\x06\x92\x83"
	if got := seal(keySum([]byte("12345678")), []byte("9")); string(got) != want {
		t.Errorf("key: got %x", got)
	}
	stored := seal(recordSum(0x3132, 0x333435363738), []byte("9"))
	if string(stored) != want {
		t.Errorf("record: got %x", stored)
	}
	if _, ok := OpenRecord(0x3132, 0x333435363739, stored); ok {
		t.Error("a record passed under another number")
	}
	if log, ok := FindLog(0x7000, 0x333435363738, stored); !ok || log != 0x3132 {
		t.Errorf("found in log %x, %v", log, ok)
	}
}
