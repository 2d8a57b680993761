package storefile

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/edgepost/edgepost/internal/engine"
)

// A running node keeps its address in a file beside its store. It holds a lock
// on a second file, so that the address of one that was killed, where another
// node may listen by now, is never believed.
const (
	addrSuffix = "-addr"
	liveSuffix = "-live"
)

// Announce tells commands that the node on the store at path listens at addr,
// until withdraw is called or the process ends.
func Announce(path, addr string) (withdraw func(), err error) {
	if path, err = engine.Resolve(path); err != nil {
		return nil, err
	}
	if err := os.WriteFile(path+addrSuffix, []byte(addr+"\n"), 0o600); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), engine.LockWait)
	defer cancel()
	lock := flock.New(path+liveSuffix, flock.SetPermissions(0o600))
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return nil, err
	}
	pin, err := engine.NewPin(path + liveSuffix)
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return func() {
		// In a folder that has replaced this node's, the files are another's.
		ours := pin.Holds()
		_ = lock.Close()
		if ours {
			_ = os.Remove(path + addrSuffix)
			_ = os.Remove(path + liveSuffix)
		}
	}, nil
}

// Address returns where the node on the store at path listens, or "" if none
// is running. It fails if it may not look.
func Address(path string) (addr string, err error) {
	defer func() {
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
	}()
	if path, err = engine.Resolve(path); err != nil {
		return "", err
	}
	lock := flock.New(path+liveSuffix, flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	if free, err := lock.TryRLock(); free || err != nil {
		return "", err
	}
	text, err := os.ReadFile(path + addrSuffix)
	return strings.TrimSpace(string(text)), err
}
