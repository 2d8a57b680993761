package inbox

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
)

// maxRepeats is how many repeats can wait for the outcome of one message. All
// their receipts are given in the transaction that settles it.
const maxRepeats = 100

var (
	errFirstGone      = errors.New("it repeats an event whose first message was dropped or lost before it was applied; send it under a new event ID")
	errTooManyRepeats = fmt.Errorf("it repeats an event that is not yet applied, and %d later repeats wait for that; see their receipts", maxRepeats)
)

// Receipt is what a route owes the sender of a message that asked for one.
type Receipt struct {
	Route Route
	// MessageID and Sender are those of the [Message].
	MessageID, Sender string
	// Outcome is Done, Dead or Expired, and Err says why it is not Done.
	Outcome State
	Err     error
}

// OnReceipt is [Inbox.OnSettle] for whoever answers the messages that ask for
// a receipt. It also covers those that are never settled themselves:
//
//   - A new message that repeats an event ID shares the outcome of the event's
//     first message, as soon as that has one. A redelivery gets no receipt.
//   - A version that comes after a strict route has passed over it is Dead.
//   - A damaged message is Dead, if its ID and sender can still be read.
//
// A later receipt for a message replaces an earlier one, as when a dead letter
// is retried.
func (in *Inbox[Tx]) OnReceipt(fn func(ctx context.Context, tx Tx, r Receipt) error) {
	in.onReceipt.add(fn)
}

// addressee says whom a receipt is for.
type addressee struct{ messageID, sender string }

// addressee reports false if the message asked for no receipt.
func (it *item) addressee() (addressee, bool) {
	if it.damaged {
		// The checksum of the addressee keeps damage from naming another message.
		left, _ := decodeItem(it.Seq, it.Data)
		if left == nil || left.damaged || left.addresseeSum == 0 {
			return addressee{}, false
		}
		to := addressee{left.MessageID, left.Sender}
		return to, to.checksum() == left.addresseeSum
	}
	if it.Headers[wire.Receipt] == "" {
		return addressee{}, false
	}
	_, numbered := ids.Parse(it.MessageID)
	return addressee{it.MessageID, it.Sender}, numbered
}

func (a addressee) encode() []byte {
	var w record.Writer
	w.Text(a.messageID)
	w.Text(a.sender)
	return w
}

func (a addressee) checksum() uint64 { return uint64(crc32.ChecksumIEEE(a.encode())) + 1 }

// giveReceipts answers a message that has ended, and the repeats that wait for
// it. They go on waiting for a dead letter, since it may be retried.
func (t *txn) giveReceipts(it *item, outcome State, cause error) {
	repeats := t.repeatsOf(it.Seq)
	if it.phase != dead {
		t.forgetRepeats(it.Seq)
	}
	if to, asked := it.addressee(); asked {
		t.giveReceipt(to, outcome, cause)
	}
	for _, e := range repeats {
		t.answerRepeat(e, outcome, repeatError(cause))
	}
}

func (t *txn) giveReceipt(to addressee, outcome State, cause error) {
	if t.onReceipt != nil {
		t.tell(to.messageID, outcome, func() error {
			return t.onReceipt(Receipt{Route: t.Route, MessageID: to.messageID, Sender: to.sender, Outcome: outcome, Err: cause})
		})
	}
}

func repeatError(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("it repeats an event whose first message was not applied: %w", cause)
}

// skipRepeat counts a new message whose event is known, and sees to its receipt.
func (t *txn) skipRepeat(it *item, event memo) {
	t.duplicates++
	to, asked := it.addressee()
	if !asked || t.onReceipt == nil {
		return
	}
	if event.n == 0 {
		t.giveReceipt(to, Done, nil)
		return
	}
	first := t.find(event.n)
	if first == nil || first.damaged {
		t.giveReceipt(to, Dead, errFirstGone)
		return
	}
	t.addRepeat(first.Seq, to)
	if first.phase == dead {
		t.giveReceipt(to, first.state(), repeatError(errors.New(first.errors[len(first.errors)-1])))
	}
}

// addRepeat makes a repeat wait for the outcome of message seq. If too many do,
// the oldest is turned away, since its sender is the likeliest to have given up.
func (t *txn) addRepeat(seq uint64, to addressee) {
	repeats := t.repeatsOf(seq)
	var number uint64
	if len(repeats) > 0 {
		number = fromEnd(repeats[len(repeats)-1].Key, 0) + 1
	}
	value := to.encode()
	t.put(t.key(tagRepeat, "", seq, number), value)
	t.repeatBytes += messageCost(value)
	if len(repeats) == maxRepeats {
		t.deleteRepeat(repeats[0])
		t.answerRepeat(repeats[0], Dead, errTooManyRepeats)
	}
}

func (t *txn) repeatsOf(seq uint64) []store.Entry {
	if t.repeatBytes == 0 {
		return nil
	}
	prefix := t.key(tagRepeat, "", seq)
	return t.scan(prefix, prefix, maxRepeats)
}

func (t *txn) answerRepeat(e store.Entry, outcome State, cause error) {
	r := record.Read(e.Value)
	if to := (addressee{r.Text(), r.Text()}); !e.Damaged && r.Err() == nil {
		t.giveReceipt(to, outcome, cause)
	}
}

func (t *txn) forgetRepeats(seq uint64) {
	for _, e := range t.repeatsOf(seq) {
		t.deleteRepeat(e)
	}
}

func (t *txn) deleteRepeat(e store.Entry) {
	t.delete(e.Key)
	less(&t.repeatBytes, messageCost(e.Value))
}
