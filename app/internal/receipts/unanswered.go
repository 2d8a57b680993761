package receipts

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
)

// askingKey is where a hub notes whom a command asked for receipts, and when. The
// note is older than the command's receipts, and so gives way before them: while
// it is there, none of them is missing for lack of room.
func askingKey(id ids.ID) []byte { return keyOf('s', id) }

func noteAsking(keys store.Keys, id ids.ID, subject string) error {
	addressee, _, _ := strings.Cut(subject, ".")
	var note record.Writer
	note.Text(addressee)
	note.Int(time.Now().UnixNano())
	return putQueued(keys, askingKey(id), note)
}

// Unanswered returns, by name, the nodes of a fleet that owe a command a receipt.
// The fleet says since when each node belongs to it. The list is nil if the
// command asked for no receipts, or is older than those that are kept.
func (s *Service[Tx]) Unanswered(ctx context.Context, id string, fleet map[string]time.Time) (silent []string, err error) {
	parsed, err := parseID(id)
	if err != nil {
		return nil, err
	}
	var note []byte
	var receipts []Receipt
	err = s.db.View(ctx, intx.Keys(s.db, func(keys store.Keys) (err error) {
		if note, err = intx.Optional(keys, askingKey(parsed)); note != nil {
			note = slices.Clone(note)
			receipts, err = read(keys, parsed)
		}
		return err
	}))
	if err != nil || note == nil {
		return nil, err
	}
	r := record.Read(note)
	addressee, asked := r.Text(), time.Unix(0, r.Int())
	answered := map[string]bool{}
	for _, receipt := range receipts {
		answered[receipt.Node] = true
	}
	silent = []string{}
	for name, since := range fleet {
		if !answered[name] && (name == addressee || addressee == wire.Everyone && !since.After(asked)) {
			silent = append(silent, name)
		}
	}
	slices.Sort(silent)
	return silent, nil
}
