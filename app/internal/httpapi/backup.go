package httpapi

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/web"
	"github.com/edgepost/edgepost/store"
)

// backupPrefix starts the name of the folder that holds a backup on its way out.
const backupPrefix = ".edgepost-sending-"

var errMaintenance = fmt.Errorf("%w: a backup or a check is under way; try again when it has ended", store.ErrConflict)

// backup sends the snapshot to the caller, who therefore names no path on
// this machine. It goes by way of a file, so that a slow caller holds no
// transaction open.
func (h *handler[Tx]) backup(r *web.Request) (any, error) {
	if !h.maintenance.TryLock() {
		return nil, errMaintenance
	}
	defer h.maintenance.Unlock()
	dir, err := os.MkdirTemp(h.opts.BackupDir, backupPrefix)
	if err != nil {
		return nil, fmt.Errorf("make a folder for the backup: %w", err)
	}
	// Where an open file can be removed, not even a crash leaves it behind.
	defer os.RemoveAll(dir)

	path := filepath.Join(dir, "backup")
	if err := h.opts.Backup(r.Context(), path); err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return web.Reply{Status: http.StatusOK, Type: "application/octet-stream", Body: outgoing{file, dir}, Size: info.Size()}, nil
}

// outgoing is a backup whose folder goes when it is closed, if not before.
type outgoing struct {
	*os.File
	dir string
}

func (o outgoing) Close() error { return errors.Join(o.File.Close(), os.RemoveAll(o.dir)) }

// sweepBackups removes what a crash during a backup left in the node's own folder.
func sweepBackups(dir string) {
	entries, _ := os.ReadDir(dir) // none for "", the shared temporary folder
	for _, e := range entries {
		if e.IsDir() && strings.HasPrefix(e.Name(), backupPrefix) {
			_ = os.RemoveAll(filepath.Join(dir, e.Name())) // the next start tries again
		}
	}
}

func (h *handler[Tx]) check(r *web.Request) (any, error) {
	if !h.maintenance.TryLock() {
		return nil, errMaintenance
	}
	defer h.maintenance.Unlock()
	report, err := h.opts.Check(r.Context())
	if errors.Is(err, store.ErrCorrupt) {
		return api.Checked{Report: report, Error: err.Error()}, nil
	}
	return api.Checked{Report: report}, err
}
