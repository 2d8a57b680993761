package bolt

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"
)

// mappedBytes asks the kernel how much of the file's map has pages behind it.
func mappedBytes(t *testing.T, tx *bbolt.Tx) (n int) {
	pagemap, err := os.Open("/proc/self/pagemap")
	if err != nil {
		t.Skipf("the kernel does not tell which pages are mapped: %v", err)
	}
	defer pagemap.Close()
	page := int64(os.Getpagesize())
	entries := make([]uint64, tx.Size()/page)
	if _, err := pagemap.Seek(int64(tx.DB().Info().Data)/page*8, 0); err != nil {
		t.Fatal(err)
	}
	if err := binary.Read(pagemap, binary.NativeEndian, entries); err != nil {
		t.Fatal(err)
	}
	for _, e := range entries {
		n += int(e>>63) * int(page)
	}
	return n
}

func TestABacklogThatWasReadDoesNotStayMapped(t *testing.T) {
	const records = 48
	db, err := Open(filepath.Join(t.TempDir(), "db"), Options{NoSync: true})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	value := bytes.Repeat([]byte{7}, 1<<20)
	for seq := uint64(1); seq <= records && err == nil; seq++ {
		err = db.Update(t.Context(), func(tx *bbolt.Tx) error { return (&buckets{tx: tx}).PutRecord(1, seq, value) })
	}
	if err != nil {
		t.Fatal(err)
	}
	read := 0
	err = db.View(t.Context(), func(tx *bbolt.Tx) error {
		return (&buckets{tx: tx, mapped: db.mapped}).ScanRecords(1, 1, func(_ uint64, stored []byte) bool {
			read++
			if n := mappedBytes(t, tx); !bytes.Equal(stored, value) || read > maxMapped>>20 && n > 2*maxMapped {
				t.Errorf("at record %d, %d bytes are mapped, and it is intact: %v", read, n, bytes.Equal(stored, value))
			}
			return !t.Failed()
		})
	})
	if err != nil || read != records {
		t.Errorf("read %d records: %v", read, err)
	}
}
