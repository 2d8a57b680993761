package streams

import (
	"cmp"
	"os"
	"time"

	"github.com/edgepost/edgepost/internal/diskspace"
)

// fastestFill is more bytes than senders can store in a second.
const fastestFill = 200e6

// pressedFor outlasts the pause between two calls of FreeNode for a node that is held.
const pressedFor = 3 * maxInterval

// diskRoom returns how large a stream that holds so many bytes in dir can get. It
// is at least a third of the disk, or other files that fill the disk for a moment
// would cost a small stream its past.
func diskRoom(dir string, holds int64) int64 {
	f, err := os.Open(dir)
	if err != nil {
		return diskspace.Unknown
	}
	defer f.Close()
	free, total := diskspace.Of(f)
	return max(holds+free, total/3)
}

// capacity returns the stream's limit, unless its disk would be full before.
func (j *job) capacity() int64 { return min(cmp.Or(j.info.Limit, j.disk), j.disk) }

// lacksRoom reports whether the stream is nearly full. A node's share can stop it
// just short of three quarters, and the cause must be named then too.
func (j *job) lacksRoom() bool {
	if time.Since(j.state.pressedAt) < pressedFor {
		return j.info.Bytes >= j.capacity()/3*2
	}
	return j.info.Fills && j.info.Bytes >= j.capacity()/4*3
}

// freeAt returns the size at which the stream is freed: three quarters of its
// capacity, or down to half if the largest message would not fit in otherwise.
func (j *job) freeAt() int64 {
	capacity := j.capacity()
	return max(capacity/2, min(capacity/4*3, capacity-j.info.MaxMessage))
}

// timeToFill returns how soon the stream can need freeing. Each cut costs a commit,
// so a large stream with a slow reader is not cut for less than a hundredth.
func (j *job) timeToFill() time.Duration {
	room := max(j.freeAt()-j.info.Bytes, min(j.capacity()/100, fastestFill/10))
	seconds := min(float64(room)/fastestFill, maxInterval.Seconds())
	return max(time.Duration(seconds*float64(time.Second)), minInterval)
}
