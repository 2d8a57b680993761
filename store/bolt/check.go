package bolt

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"strconv"
	"strings"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/internal/damage"
)

// screenAll is the size up to which Open checks every page.
const screenAll = 64 << 20

// Check reads the whole store at path, which no node may have open, and tests
// its structure and every checksum. If it finds damage, it returns the report
// together with [store.ErrCorrupt].
func Check(ctx context.Context, path string) (store.Report, error) {
	var found damage.Findings
	return found.Verdict(path, inspect(ctx, path, &found, func(s *source) error { return s.check() }))
}

// Check is [Check] for a store that is in use.
func (db *DB) Check(ctx context.Context) (store.Report, error) {
	var found damage.Findings
	err := db.View(ctx, func(tx *bbolt.Tx) error {
		file := db.file
		if file == nil {
			var err error
			if file, err = os.Open(db.path); err != nil {
				return err
			}
			defer file.Close()
		}
		size, pageSize := tx.Size(), int64(db.pageSize)
		s := source{walker: walker{ctx: ctx, found: &found, snapshot: snapshot{
			file: file, size: size, pageSize: pageSize, pages: uint64(size / pageSize),
			root: uint64(tx.Cursor().Bucket().Root()), freelist: noFreelist,
		}}}
		return s.check()
	})
	return found.Verdict(db.path, err)
}

// A source is a file that is read page by page.
type source struct {
	walker
	file  *os.File
	metas int // how many of the two meta pages are intact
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
	lock, _, err := openBolt(path, true, false)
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
	info, err := s.file.Stat()
	if err != nil {
		return err
	}
	if info.IsDir() {
		return damage.ErrFolder
	}
	s.snapshot, s.metas = readSnapshot(s.file, info.Size())
	switch s.metas {
	case 1:
		found.Note("file", "one of its two meta pages is damaged, so the last commit may be lost")
	case 0:
		if err := damage.CheckKind(engineName, s.file, 1); err != nil {
			return err
		}
		found.Fault("file", "it is empty or its meta pages are destroyed, so nothing in it can be found")
		s.snapshot = snapshot{pageSize: 1}
	}
	return fn(&s)
}

// read walks the file, tests checksums, and calls visit with each bucket and
// value. It fails if the format is newer.
func (s *source) read(visit func(in bucketPath, e element, intact bool) error) error {
	if s.pages == 0 {
		return nil
	}
	var isStore, hasKeys bool
	var format int64
	var first bool // the next value is the first of a top-level bucket
	var renamed bucketPath
	s.visit = func(in bucketPath, e element) error {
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
			hasKeys = hasKeys || name.is(keysBucket)
			isStore = isStore || isLog || hasKeys || name.is(metaBucket)
			if intact = isLog || !strings.HasPrefix(name[0], logPrefix); !intact {
				s.found.Fault(name.String(), "its name is damaged")
			}
		case in.is(metaBucket) && string(e.key) == string(formatKey):
			format, _ = strconv.ParseInt(string(e.value), 10, 64) // 0 is refused
			intact = format > 0
		case in.is(keysBucket):
			intact = s.skipKeys || s.found.Key(e.key, e.value)
		case isLog:
			seq, err := parseSeq(e.key)
			if intact = err == nil && s.found.Record(log, seq, e.value); err != nil {
				s.found.Fault(in.String(), "a record has lost its number")
			}
		default:
			intact = !strings.HasPrefix(in[0], logPrefix)
		}
		return visit(in, e, intact)
	}
	if err := s.walk(); err != nil {
		return err
	}
	if format > layout.Format {
		*s.found = damage.Findings{} // they were judged by the wrong rules
		return engine.CheckFormat(format)
	}
	if isStore && (format < 1 || !hasKeys) {
		s.found.Fault("file", "the format version or the keys are missing")
	}
	return nil
}

// trueName returns the log that a bucket was before its name was damaged, going
// by the checksum of a record in it. Otherwise the log would pass for empty.
func (s *source) trueName(in bucketPath, e element) bucketPath {
	seq, err := parseSeq(e.key)
	if err != nil || !strings.HasPrefix(in[0], "edgepost") && !strings.Contains(in[0], "_log_") {
		return nil
	}
	named, _ := in.log()
	log, found := engine.FindLog(named, seq, e.value)
	if !found || in.is(logName(log)) {
		return nil
	}
	s.found.Fault(in.String(), "it is log %d under a damaged name", log)
	return bucketPath{string(logName(log))}
}

func (s *source) check() error {
	return s.read(func(bucketPath, element, bool) error { return nil })
}

// screen refuses a file that bbolt cannot safely be let loose on.
func screen(path string, log *slog.Logger) error {
	var found damage.Findings
	err := inspect(context.Background(), path, &found, func(s *source) error {
		// With no list of free pages, bbolt will read every page itself.
		s.quick = int64(s.pages)*s.pageSize > screenAll && s.freelist != noFreelist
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
