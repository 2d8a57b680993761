package inbox

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/edgepost/edgepost/internal/backup"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
)

// restoredAt returns the running time at which the store was last restored from a
// backup, or 0. It stores that with the backup's mark, which only an outbox removes.
func restoredAt[Tx any](ctx context.Context, db store.DB[Tx], now time.Duration) (time.Duration, error) {
	var stored []byte
	var mark *backup.Mark
	err := db.View(ctx, intx.Keys(db, func(keys store.Keys) error {
		value, err := intx.Optional(keys, backup.InboxKey)
		if err == nil {
			stored = bytes.Clone(value)
			mark, err = backup.Read(keys)
		}
		return err
	}))
	r := record.Read(stored)
	at, knownMark := time.Duration(r.Int()), r.Bytes()
	if err != nil || mark == nil || bytes.Equal(mark.Encode(), knownMark) {
		return at, err
	}
	var w record.Writer
	w.Int(int64(now + 1))
	w.Bytes(mark.Encode())
	err = db.Update(ctx, intx.Keys(db, func(keys store.Keys) error { return keys.Put(backup.InboxKey, w) }))
	if errors.Is(err, store.ErrFull) {
		err = nil // A node starts on a full disk too, and then knows it for this run.
	}
	return now + 1, err
}

// cameWithBackup reports whether a local item with a deadline is older than the last
// restore. Running time cannot tell how long the backup lay, so the item has expired.
func (e *env) cameWithBackup(it *item) bool {
	if e.restored == 0 {
		return false
	}
	ttl, _ := time.ParseDuration(it.msg.Headers[wire.TTL]) // The deadline was made from it.
	return time.Duration(it.deadline)-min(ttl, century) < e.restored
}
