package app

import (
	"context"
	"fmt"
	"time"

	"github.com/edgepost/edgepost/internal/backup"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/store"
)

// restoredTime is how long the status tells of a restore, unless the node stops first.
const restoredTime = 24 * time.Hour

// addRestoreNotice tells of a store that is a backup, in the log and the status.
// The outbox removes the backup's mark once it runs.
func (n *Node[Tx]) addRestoreNotice() error {
	var mark *backup.Mark
	err := n.db.View(context.Background(), intx.Keys(n.db, func(keys store.Keys) (err error) {
		mark, err = backup.Read(keys)
		return err
	}))
	if err != nil {
		return fmt.Errorf("find out whether the store is a backup: %w", err)
	}
	if mark == nil {
		return nil
	}
	notice, started := restoreNotice(*mark, n.cfg.Role), time.Now()
	n.cfg.Logger.Warn(notice)
	n.add(part[Tx]{status: func(s *Status) {
		if time.Since(started) < restoredTime {
			s.Restored = notice
		}
	}})
	return nil
}

func restoreNotice(mark backup.Mark, role Role) string {
	date := mark.Taken.Format(time.DateTime + " MST")
	switch {
	case mark.Taken.IsZero():
		date = "an unknown date"
	case mark.Guessed:
		date += " or before (it holds no date, so this is its file's)"
	}
	meaning := "What was committed since is gone from the store, and commands that ran since can run again."
	if role == RoleHub {
		meaning = "Nodes that were revoked since are let in again, and nodes that were enrolled since are locked out: revoke and enrol them again."
	}
	return fmt.Sprintf("This store was restored from a backup of %s. %s", date, meaning)
}
