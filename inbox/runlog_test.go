package inbox

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/edgepost/edgepost/store"
)

// heldAt says what a log holds at seq.
func heldAt(log store.Log, seq uint64) string {
	record, err := log.Get(seq)
	if errors.Is(err, store.ErrNotFound) {
		return "nothing"
	}
	return fmt.Sprint(string(record), err)
}

func TestRunLogActsAsThePlainOne(t *testing.T) {
	inTxn(t, Route{}, func(x *txn) {
		for seed := range uint16(10) {
			compareLogs(t, rand.New(rand.NewPCG(uint64(seed), 0)), x.data.Log(2*seed), x.data.Log(2*seed+1))
		}
	})
}

// compareLogs works through plain, and through a run on beneath, with odd changes on the way.
func compareLogs(t *testing.T, random *rand.Rand, plain, beneath store.Log) {
	const records = 600
	run := &runLog{log: beneath}
	onBoth := func(change func(store.Log) error) {
		same(t, "the error", errors.Join(change(plain), change(run)), nil)
	}
	put := func(seq uint64) {
		record := fmt.Append(nil, random.Int())
		onBoth(func(l store.Log) error { return l.Put(seq, record) })
	}
	for seq := range uint64(records) {
		put(seq + 1)
	}
	for at := uint64(1); at < records; at++ {
		same(t, "the next record", heldAt(run, at), heldAt(plain, at))
		if random.IntN(20) > 0 {
			onBoth(func(l store.Log) error { return l.Delete(at, at) })
		}
		switch near := max(at+random.Uint64N(20), 11) - 10; random.IntN(30) {
		case 0:
			put(near)
		case 1:
			onBoth(func(l store.Log) error { return l.Delete(near, near+2) })
		case 2:
			same(t, "a record nearby", heldAt(run, near), heldAt(plain, near))
		}
	}
	same(t, "the error of flushing", run.flush(), nil)
	for seq := uint64(1); seq < records+20; seq++ {
		same(t, "what is left", heldAt(beneath, seq), heldAt(plain, seq))
	}
}

func TestHookSeesTheDeletionsOfARun(t *testing.T) {
	inTxn(t, Route{}, func(x *txn) {
		it, beneath := storeItem(x), x.log.records
		x.log.records = &runLog{log: beneath}
		x.log.remove(it)
		same(t, "the error", x.counters.callOut(func() error {
			same(t, "the record", heldAt(beneath, it.msg.Seq), "nothing")
			return nil
		}), nil)
	})
}
