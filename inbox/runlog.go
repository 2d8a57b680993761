package inbox

import (
	"iter"

	"github.com/edgepost/edgepost/store"
)

// A runLog reads at most so many records, or about so many bytes, ahead.
const maxAhead, maxAheadBytes = 256, 256 << 10

// runLog is a log for a transaction that works through many records in a row. It reads
// ahead, and joins deletions, since an engine's call costs far more than a record.
// Until flush is called, nobody else may use the log beneath it.
type runLog struct {
	log store.Log
	// ahead has the records from first on, with nil for each that has changed since.
	first uint64
	ahead [][]byte
	// The records from gone up to goneEnd are deleted, and log has yet to hear of it.
	gone, goneEnd uint64
}

func (r *runLog) Get(seq uint64) ([]byte, error) {
	if r.isGone(seq) {
		return nil, store.ErrNotFound
	}
	if seq == r.first+uint64(len(r.ahead)) {
		r.readAhead(seq, min(2*len(r.ahead)+2, maxAhead))
	}
	if i := seq - r.first; i >= uint64(len(r.ahead)) {
		r.first, r.ahead = seq+1, nil
	} else if r.ahead[i] != nil {
		return r.ahead[i], nil
	}
	return r.log.Get(seq)
}

func (r *runLog) isGone(seq uint64) bool { return r.gone <= seq && seq < r.goneEnd }

// readAhead stops before a gap or a fault, and leaves it to the log's own Get to report that.
func (r *runLog) readAhead(first uint64, limit int) {
	r.first, r.ahead = first, r.ahead[:0]
	size := 0
	for e, err := range r.log.Scan(first) {
		if err != nil || e.Damaged || e.Seq != first+uint64(len(r.ahead)) || r.isGone(e.Seq) {
			return
		}
		r.ahead, size = append(r.ahead, e.Value), size+len(e.Value)
		if len(r.ahead) == limit || size >= maxAheadBytes {
			return
		}
	}
}

func (r *runLog) forget(first, last uint64) {
	for seq := max(first, r.first); seq <= last && seq-r.first < uint64(len(r.ahead)); seq++ {
		r.ahead[seq-r.first] = nil
	}
}

func (r *runLog) Put(seq uint64, record []byte) error {
	r.forget(seq, seq)
	if r.isGone(seq) {
		if err := r.flush(); err != nil {
			return err
		}
	}
	return r.log.Put(seq, record)
}

func (r *runLog) Delete(first, last uint64) (err error) {
	r.forget(first, last)
	if first != r.goneEnd {
		err = r.deleteGone()
		r.gone = first
	}
	r.goneEnd = last + 1
	return err
}

func (r *runLog) deleteGone() error {
	first, end := r.gone, r.goneEnd
	r.gone = end
	if first == end {
		return nil
	}
	return r.log.Delete(first, end-1)
}

// flush brings the log beneath up to date, and forgets what was read of it.
func (r *runLog) flush() error {
	r.first, r.ahead = 0, nil
	return r.deleteGone()
}

func (r *runLog) Last() (uint64, error) {
	if err := r.deleteGone(); err != nil {
		return 0, err
	}
	return r.log.Last()
}

func (r *runLog) Scan(first uint64) iter.Seq2[store.Entry, error] {
	if err := r.deleteGone(); err != nil {
		return func(yield func(store.Entry, error) bool) { yield(store.Entry{}, err) }
	}
	return r.log.Scan(first)
}
