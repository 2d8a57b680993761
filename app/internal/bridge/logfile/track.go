package logfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"
)

// A position is what is stored of one file: how far it has been read, and how to know it again.
type position struct {
	// Path is where the file was last seen, and Origin where it was written.
	Path, Origin string
	ID           fileID
	// Order rises from the older to the newer files of one origin.
	Order uint64

	At cursor
	// Start is the offset of the first byte that is not NUL. Head is of the bytes from
	// there, and Tail has the last bytes before At. Neither reaches beyond At.
	Start int64 `json:",omitzero"`
	Head  digest
	Tail  []byte `json:",omitempty"`
	// Glance is of the file's start while nothing has been read of it. It only serves
	// to tell whether the file was lost.
	Glance digest `json:",omitzero"`
	// Trailer is that of the archive which holds the file, if one does.
	Trailer uint64 `json:",omitzero"`
	// Seen is how far the file is known to hold text. If it is lost, all from At to there is.
	Seen int64
	// Skip is the size that the file had at the first start, until its rows have been passed.
	Skip int64 `json:",omitzero"`

	// Layout is nil until it is known. Until then, Prior is that of the file before.
	Layout *layout `json:",omitempty"`
	Prior  *layout `json:",omitempty"`

	// Ignored is set on a file that is known only so that it is never taken for a new one.
	Ignored bool `json:",omitzero"`
	Packed  bool `json:",omitzero"`
	// Gone is 0 until the file has been given up, and then says in what order that was.
	Gone uint64 `json:",omitzero"`
}

// A track follows one file through its renames and copies.
type track struct {
	key string
	pos position
	// file is nil while the file is missing, and missed says since when.
	file   *entry
	missed time.Time
	// series is that of its origin.
	series string
}

// begun reports whether the file can be known by its contents.
func (t *track) begun() bool { return t.pos.At.Offset > 0 }

// current reports whether the file was last seen under the name that its logger writes to.
func (t *track) current() bool { return t.pos.Path == t.pos.Origin }

// differsFrom reports whether a matching has found out something that must be stored.
func (p *position) differsFrom(old *position) bool {
	return p.Path != old.Path || p.ID != old.ID || p.Order != old.Order || p.Gone != old.Gone || p.At != old.At || p.Glance != old.Glance
}

// encode quotes the paths, since JSON would spoil a name that is not UTF-8.
func (p position) encode() []byte {
	p.Path, p.Origin = strconv.Quote(p.Path), strconv.Quote(p.Origin)
	value, _ := json.Marshal(p) // it holds nothing that can fail
	return value
}

func decodePosition(key string, value []byte) (p position, err error) {
	if err = json.Unmarshal(value, &p); err == nil {
		var originErr error
		p.Origin, originErr = strconv.Unquote(p.Origin)
		p.Path, err = strconv.Unquote(p.Path)
		err = errors.Join(err, originErr)
	}
	if err != nil {
		return p, fmt.Errorf("the stored position %s is damaged: %w", key, err)
	}
	return p, nil
}
