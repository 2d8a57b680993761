package logfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A listing has the files that match the pattern, and those that rotation made of them.
type listing struct {
	// entries are in the order of their names.
	entries []*entry
	byPath  map[string]*entry
	byID    map[fileID]*entry
	// others has the names of the remaining files in each folder that could be read.
	others map[string][]string
	// strays are those of the others that have been given entries.
	strays []*entry
	// failed has the folders that are there and could not be read.
	failed map[string]error
}

// A lister makes listings. It keeps what it has worked out about each name and archive.
type lister struct {
	pattern  string
	names    map[string]nameFacts
	archives map[status]*archive
}

type nameFacts struct {
	matched, packed bool
	// origins are those that the pattern matches.
	origins []origin
}

// An origin is a name that rotation may have turned into another, by adding a stamp.
type origin struct {
	name, stamp string
	// evident is set if the pattern spells it out, as app.log* does app.log.
	evident bool
}

// list looks at the folders. tracked has the paths and origins of all tracks.
func (r *lister) list(tracked map[string]bool) *listing {
	l := &listing{byPath: map[string]*entry{}, byID: map[fileID]*entry{}, others: map[string][]string{}, failed: map[string]error{}}
	known := r.names
	r.names = make(map[string]nameFacts, len(known))
	var found []*entry
	for _, folder := range l.folders(filepath.Dir(r.pattern)) {
		names, ok := l.read(folder)
		if !ok {
			continue
		}
		l.others[folder] = nil
		for _, name := range names {
			facts, ok := known[name]
			if !ok {
				facts = r.factsOf(name)
			}
			r.names[name] = facts
			switch e := facts.entry(folder, name, names, tracked); {
			case e != nil && e.gzipped() && has(names, strings.TrimSuffix(name, gzipSuffix)):
				// It is still being made, since gzip removes the original last.
			case e != nil:
				found = append(found, e)
			case !isScratch(name, filepath.Base(r.pattern)):
				l.others[folder] = append(l.others[folder], name)
			}
		}
	}
	slices.SortFunc(found, func(a, b *entry) int { return compareNames(a.path, b.path) })
	// A logger finishes one file before it starts the next. So with the later name
	// measured first, no row of it is read before the last of the earlier one.
	for _, e := range slices.Backward(found) {
		l.add(e)
	}
	l.entries = slices.DeleteFunc(found, func(e *entry) bool { return l.byPath[e.path] != e })
	r.openArchives(l.entries)
	return l
}

func has(sorted []string, name string) bool {
	_, found := slices.BinarySearch(sorted, name)
	return found
}

// gzipped reports whether the name is that of a file that was rotated, and then given to gzip.
func (e *entry) gzipped() bool { return e.stamp != "" && strings.HasSuffix(e.path, gzipSuffix) }

// openArchives lets each gzipped file stand for its contents.
func (r *lister) openArchives(entries []*entry) {
	known := r.archives
	r.archives = map[status]*archive{}
	for _, e := range entries {
		if !e.gzipped() || e.err != nil {
			continue
		}
		a := known[e.status]
		if a == nil || e.status.id.Inode == 0 {
			a = archiveAt(e.path, e.status.size)
		}
		if a != nil {
			r.archives[e.status] = a
			e.archive, e.packed, e.status.size = a, false, a.size()
		}
	}
}

// folders returns those that match a pattern. Unlike [filepath.Glob], it notes each that it cannot search.
func (l *listing) folders(pattern string) (found []string) {
	if !strings.ContainsAny(pattern, "*?[") || filepath.Dir(pattern) == pattern {
		return []string{pattern}
	}
	for _, parent := range l.folders(filepath.Dir(pattern)) {
		names, _ := l.read(parent)
		for _, name := range names {
			if matches(filepath.Base(pattern), name) {
				found = append(found, filepath.Join(parent, name))
			}
		}
	}
	return found
}

// matches also takes a pattern as it is written, for names such as "log [1].csv".
func matches(pattern, name string) bool {
	ok, _ := filepath.Match(pattern, name) // New has checked it
	return ok || pattern == name
}

// read returns the sorted names in a folder.
func (l *listing) read(folder string) ([]string, bool) {
	dir, err := os.OpenFile(folder, openFlags, 0)
	var names []string
	if err == nil {
		names, err = dir.Readdirnames(0)
		_ = dir.Close() // it was only read
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		l.failed[folder] = cause(err)
	}
	slices.Sort(names)
	return names, err == nil
}

// cause leaves out the path, which the status gives anyway.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

func (r *lister) factsOf(name string) (facts nameFacts) {
	pattern := filepath.Base(r.pattern)
	if isScratch(name, pattern) {
		return facts
	}
	plain := packedName.ReplaceAllString(name, "")
	facts.matched, facts.packed = matches(pattern, name), plain != name
	add := func(name, stamp string) {
		if matches(pattern, name) {
			stem, open := strings.CutSuffix(pattern, "*")
			facts.origins = append(facts.origins, origin{name, stamp, open && filepath.Ext(stem) != "" && matches(stem, name)})
		}
	}
	for origin, stamp := range origins(plain) {
		add(origin, stamp)
	}
	if facts.packed {
		add(plain, "")
	}
	return facts
}

// entry returns nil for a file that is of no concern. One that matches the pattern counts
// as rotated only if its origin is known, since many loggers put a date in every name.
func (n nameFacts) entry(folder, name string, names []string, tracked map[string]bool) *entry {
	path := filepath.Join(folder, name)
	for i, o := range n.origins {
		origin := filepath.Join(folder, o.name)
		if has(names, o.name) || o.evident || tracked[origin] || i == len(n.origins)-1 && (!n.matched || n.packed) {
			return &entry{path: path, matched: n.matched, origin: origin, stamp: o.stamp, packed: n.packed}
		}
	}
	switch {
	case n.matched:
		return &entry{path: path, matched: true, origin: path}
	case tracked[path]:
		return &entry{path: path}
	}
	return nil
}

// add measures a file. Of two names for one file, it keeps the one that a logger would write to.
func (l *listing) add(e *entry) {
	info, err := os.Stat(e.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return
	case err != nil:
		e.err = cause(err)
	case info.IsDir():
		e.err = errors.New("it is a folder: to follow the files in it, end from with /*")
	case !info.Mode().IsRegular():
		e.err = errors.New("it is a pipe or a device, which has no position: use edgepost publish --file")
	}
	if e.err != nil && !e.matched {
		return
	}
	if err == nil {
		e.status = status{id: idOf(info), size: info.Size(), modified: info.ModTime().UnixNano(), mode: info.Mode()}
	}
	if twin := l.byID[e.status.id]; twin != nil && e.status.id.Inode != 0 && os.SameFile(info, statOf(twin.path)) {
		if e.rotated() && !twin.rotated() || e.rotated() == twin.rotated() && !isLink(twin.path) {
			return
		}
		delete(l.byPath, twin.path)
	}
	l.byPath[e.path], l.byID[e.status.id] = e, e
}

func statOf(path string) fs.FileInfo {
	info, _ := os.Stat(path) // nil is the same as no file
	return info
}

func isLink(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode()&fs.ModeSymlink != 0
}

// addOthers lists the rest of a folder, where a file may have got any name.
func (l *listing) addOthers(folder string) {
	for _, name := range l.others[folder] {
		e := &entry{path: filepath.Join(folder, name), since: time.Now(), made: time.Now()}
		l.add(e)
		if l.byPath[e.path] == e {
			l.entries, l.strays = append(l.entries, e), append(l.strays, e)
		}
	}
	delete(l.others, folder)
}

// carryOver takes the entries of the files that have not changed from the listing before,
// and reports whether that was all of them. A file is looked at once more when it has
// been quiet for a while, since its time may be too coarse to show a change.
func (l *listing) carryOver(before *listing) (same bool) {
	now := time.Now()
	same = len(l.entries) == len(before.entries)
	for i, e := range l.entries {
		e.since, e.made = now, now
		old := before.byPath[e.path]
		if old == nil || old.status != e.status || old.origin != e.origin {
			same = false
			continue
		}
		e.since, e.synced, e.waiting = old.since, old.synced, old.waiting
		if !old.quiet() && now.Sub(old.since) >= quietTime || old.err != nil && now.Sub(old.made) >= retryTime {
			same = false
			continue
		}
		l.entries[i], l.byPath[e.path], l.byID[e.status.id] = old, old, old
	}
	return same
}
