package kafka

import (
	"bytes"
	"container/list"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/edgepost/edgepost/app/internal/applied"
	"github.com/edgepost/edgepost/inbox"
)

// The stored form of a row. Its Kafka key is the start of the scope's key, and then its
// own. Its value is a block's numbers, or singleValue, or null once it is forgotten.
const (
	prefixSize  = 8
	singleValue = "i"
)

// progress is a scope's record of what it has delivered, as far as that is known to have
// committed. It is a copy of the scope's rows in the progress topic, up to next.
type progress struct {
	scope   string
	prefix  []byte
	maxRows int

	rows map[applied.Key]*list.Element
	// blocks and singles hold each *row, the one that was written longest ago first.
	blocks, singles list.List

	// topicID tells the lives of the progress topic apart.
	topicID [16]byte
	next    int64
}

type row struct {
	key   applied.Key
	value string
}

func newProgress(scope string) *progress {
	key := applied.ScopeKey(scope)
	return &progress{scope: scope, prefix: key[:prefixSize], maxRows: applied.MaxRows, rows: map[applied.Key]*list.Element{}}
}

// reset empties the copy, for a topic that is not the one it came from.
func (p *progress) reset(topicID [16]byte) {
	clear(p.rows)
	p.blocks.Init()
	p.singles.Init()
	p.topicID, p.next = topicID, 0
}

func (p *progress) owns(r *kgo.Record) bool { return bytes.HasPrefix(r.Key, p.prefix) }

// readable reports whether r has the stored form of a row.
func readable(r *kgo.Record) bool {
	var numbers applied.Numbers
	return len(r.Key) == prefixSize+len(applied.Key{}) && (r.Value == nil || string(r.Value) == singleValue || numbers.Decode(r.Value) == nil)
}

// apply takes a record of the scope that has committed, and that is [readable].
func (p *progress) apply(r *kgo.Record) {
	key := applied.Key(r.Key[prefixSize:])
	if old := p.rows[key]; old != nil {
		p.listOf(rowOf(old).value).Remove(old)
		delete(p.rows, key)
	}
	if r.Value != nil {
		value := string(r.Value)
		p.rows[key] = p.listOf(value).PushBack(&row{key, value})
	}
}

func rowOf(e *list.Element) *row {
	r, _ := e.Value.(*row) // The lists hold nothing else.
	return r
}

func (p *progress) listOf(value string) *list.List {
	if value == singleValue {
		return &p.singles
	}
	return &p.blocks
}

// advance is what one transaction adds to the record. It leaves the record as it is.
type advance struct {
	from *progress
	// changed has the rows with new numbers, in the order of the messages.
	changed []*draft
	drafts  map[applied.Key]*draft
}

// draft is a row while a transaction works on it.
type draft struct {
	key             applied.Key
	numbers         applied.Numbers
	single, changed bool
}

func (p *progress) advance() *advance {
	return &advance{from: p, drafts: map[applied.Key]*draft{}}
}

// add notes m as delivered, and reports whether it was new.
func (a *advance) add(m *inbox.Message) bool {
	id := applied.Identify(a.from.scope, m)
	d := a.drafts[id.Row]
	if d == nil {
		stored := a.from.rows[id.Row]
		d = &draft{key: id.Row, single: id.Single}
		switch {
		case stored == nil:
		case id.Single:
			return false
		default:
			_ = d.numbers.Decode([]byte(rowOf(stored).value)) // Only readable rows are kept.
		}
		a.drafts[id.Row] = d
	}
	if d.numbers.Has(id.Number) {
		return false
	}
	d.numbers.Add(id.Number, id.Number+1)
	if !d.changed {
		d.changed, a.changed = true, append(a.changed, d)
	}
	return true
}

// records returns the rows that have changed, and tombstones for those that they push out.
func (a *advance) records() []kgo.Record {
	p := a.from
	records := make([]kgo.Record, 0, len(a.changed))
	write := func(key applied.Key, value []byte) {
		records = append(records, kgo.Record{Topic: ProgressTopic, Key: slices.Concat(p.prefix, key[:]), Value: value})
	}
	added := map[*list.List]int{}
	for _, d := range a.changed {
		value := []byte(singleValue)
		if !d.single {
			value = d.numbers.Encode()
		}
		write(d.key, value)
		if p.rows[d.key] == nil {
			added[p.listOf(string(value))]++
		}
	}
	for rows, n := range added {
		excess := min(rows.Len()+n-p.maxRows, n)
		for oldest := rows.Front(); oldest != nil && excess > 0; oldest = oldest.Next() {
			if key := rowOf(oldest).key; a.drafts[key] == nil {
				write(key, nil)
				excess--
			}
		}
	}
	return records
}

// committed takes the records of an advance, once their transaction has committed. The
// scope has had no other writer since its record was read, so nothing before them is missed.
func (p *progress) committed(records []kgo.Record) {
	for i := range records {
		p.apply(&records[i])
		p.next = max(p.next, records[i].Offset+1)
	}
}
