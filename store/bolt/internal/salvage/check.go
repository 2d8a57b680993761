package salvage

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"strconv"
	"strings"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/bolt/internal/dbfile"
	"github.com/edgepost/edgepost/store/internal/damage"
)

// ScreenAll is the size up to which [Screen] checks every page.
const ScreenAll = 64 << 20

// Check reads the whole store at path, and adds its damage to found. An error
// means that the file could not be judged.
func Check(ctx context.Context, path string, found *damage.Findings) error {
	return inspect(ctx, path, found, (*source).check)
}

// CheckTx is [Check] for the snapshot that tx holds of an open file.
func CheckTx(ctx context.Context, tx *bbolt.Tx, file io.ReaderAt, pageSize int64, found *damage.Findings) error {
	s := source{walker: walker{ctx: ctx, found: found, snap: snapshot{
		file: file, size: tx.Size(), pageSize: pageSize, pages: uint64(tx.Size() / pageSize),
		root: uint64(tx.Cursor().Bucket().Root()), freelist: noFreelist,
	}}}
	return s.check()
}

// A source is a file that is read page by page.
type source struct {
	walker walker
	file   *os.File
	info   fs.FileInfo
	// skipKeys leaves damaged keys to be found by whoever reads them.
	skipKeys bool
	// release lets go of the file early.
	release func()
}

// inspect calls fn with the file at path, while no node can open it.
func inspect(ctx context.Context, path string, found *damage.Findings, fn func(*source) error) error {
	path, err := engine.Resolve(path)
	if err != nil {
		return err
	}
	// bbolt is here only for its lock. It takes that before it reads anything,
	// so after any other failure no node has the file open, or could.
	lock, _, err := dbfile.Open(path, true, false)
	if errors.Is(err, store.ErrLocked) {
		return err
	}
	s := source{walker: walker{ctx: ctx, found: found}}
	s.release = func() {
		_ = s.file.Close()
		if lock != nil {
			_ = lock.Close()
		}
	}
	defer s.release()
	if s.file, err = os.Open(path); err != nil {
		return err
	}
	if s.info, err = s.file.Stat(); err != nil {
		return err
	}
	if err := damage.CheckSize(path, 0); err != nil { // an empty file may be a wreck
		return err
	}
	snap, metas := readSnapshot(s.file, s.info.Size())
	switch metas {
	case 1:
		found.Note("file", "one of its two meta pages is damaged, so the last commit may be lost")
	case 0:
		if err := damage.CheckKind("bolt", s.file, 1); err != nil {
			return err
		}
		found.Fault("file", "it is empty or its meta pages are destroyed, so nothing in it can be found")
		snap = snapshot{pageSize: 1}
	}
	s.walker.snap = snap
	return fn(&s)
}

// read walks the file, tests checksums, and calls visit with each bucket and
// value. It fails if the format is newer.
func (s *source) read(visit func(in bucketPath, e element, intact bool) error) error {
	if s.walker.snap.pages == 0 {
		return nil
	}
	var isStore, hasKeys bool
	var format int64
	var first bool         // the next value is the first of a top-level bucket
	var renamed bucketPath // that bucket's true name, if its name is damaged
	s.walker.visit = func(in bucketPath, e element) error {
		var intact bool
		if first && len(in) == 1 {
			renamed, first = s.trueName(in, e), false
		}
		if renamed != nil && len(in) == 1 {
			in = renamed
		}
		log, isLog := in.log()
		switch {
		case len(in) == 0:
			first, renamed = true, nil
			name := bucketPath{string(e.key)}
			_, isLog := name.log()
			hasKeys = hasKeys || name.is(dbfile.KeysBucket)
			isStore = isStore || isLog || hasKeys || name.is(dbfile.MetaBucket)
			intact = isLog || !strings.HasPrefix(name[0], dbfile.LogPrefix)
			if !intact {
				s.walker.found.Fault(name.String(), "its name is damaged")
			}
		case in.is(dbfile.MetaBucket) && string(e.key) == dbfile.FormatKey:
			format, _ = strconv.ParseInt(string(e.value), 10, 64) // 0 is refused
			intact = format > 0
		case in.is(dbfile.KeysBucket):
			intact = s.skipKeys || s.walker.found.Key(e.key, e.value)
		case isLog:
			seq, err := dbfile.ParseSeq(e.key)
			intact = err == nil && s.walker.found.Record(log, seq, e.value)
			if err != nil {
				s.walker.found.Fault(in.String(), "a record has lost its number")
			}
		default:
			intact = !strings.HasPrefix(in[0], dbfile.LogPrefix)
		}
		return visit(in, e, intact)
	}
	if err := s.walker.walk(); err != nil {
		return err
	}
	if format > layout.Format {
		*s.walker.found = damage.Findings{} // they were judged by the wrong rules
		return engine.CheckFormat(format)
	}
	if isStore && (format < 1 || !hasKeys) {
		s.walker.found.Fault("file", "the format version or the keys are missing")
	}
	return nil
}

// trueName returns the log that a bucket was before its name was damaged, going
// by the checksum of a record in it. Otherwise the log would pass for empty.
func (s *source) trueName(in bucketPath, e element) bucketPath {
	seq, err := dbfile.ParseSeq(e.key)
	if err != nil || !strings.HasPrefix(in[0], "edgepost") && !strings.Contains(in[0], "_log_") {
		return nil
	}
	named, _ := in.log()
	log, found := engine.FindLog(named, seq, e.value)
	if !found || in.is(string(dbfile.LogName(log))) {
		return nil
	}
	s.walker.found.Fault(in.String(), "it is log %d under a damaged name", log)
	return bucketPath{string(dbfile.LogName(log))}
}

func (s *source) check() error {
	return s.read(func(bucketPath, element, bool) error { return nil })
}

// Screen refuses a file whose damage could crash bbolt.
func Screen(path string, log *slog.Logger) error {
	var found damage.Findings
	err := inspect(context.Background(), path, &found, func(s *source) error {
		// With no list of free pages, bbolt will read every page itself.
		snap := s.walker.snap
		s.walker.quick = int64(snap.pages)*snap.pageSize > ScreenAll && snap.freelist != noFreelist
		s.skipKeys = true
		return s.check()
	})
	if err = cmp.Or(err, found.Severe); err == nil {
		warn(log, path, found.Report)
	}
	return err
}

func warn(log *slog.Logger, path string, report store.Report) {
	for _, d := range report.Damage {
		log.Warn("damage in the store", "path", path, "where", d.Where, "what", d.What)
	}
}
