package state

import (
	"testing"

	"github.com/edgepost/edgepost/store"
)

func TestTheCountOutlivesDamageAndLostRecords(t *testing.T) {
	inData(t, func(data store.Data) {
		var q Quota
		restart := func() {
			var err error
			q, err = OpenQuota(data, 1000)
			must(t, err)
		}
		set := func(key string, size int) {
			must(t, q.Change(data, func(s State) error {
				_, err := s.Set(key, make([]byte, size-len(key)-entryOverhead))
				return err
			}))
		}
		want := func(after string, size int64) {
			t.Helper()
			if used, err := q.Used(data); err != nil || used != size {
				t.Errorf("after %s, the use is %d, %v; want %d", after, used, err, size)
			}
		}
		set("a", 100)
		restart()
		set("b", 200)
		set("bb", 300)

		must(t, data.Keys().Put(tallyKey, []byte{0x80}))
		want("damage to the tally", 600)
		set("a", 150)
		want("a change that mends the tally", 650)

		must(t, data.Keys().Delete(tallyKey))
		must(t, data.Keys().Delete(valueKey("a")))
		restart()
		want("a salvage that lost the tally and a value", 500)

		must(t, data.Keys().Put(valueKey("b"), []byte{0x80}))
		must(t, data.Keys().Put(tallyKey, []byte{0x80}))
		restart()
		want("damage to a value", 300+2+entryOverhead)
		must(t, q.Change(data, func(s State) error { return s.Delete("b") }))
		want("deleting the damaged value", 300)
	})
}
