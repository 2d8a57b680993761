package logfile

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestRowsAreReadFromFilesThatWereCompressedFirst(t *testing.T) {
	for name, rotate := range map[string]func(*rig, string, string){"rename": (*rig).rename, "copy": (*rig).copyTruncate} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, func(r *rig, meanwhile func(func())) {
				r.add("app.log", "a\n")
				r.start()
				meanwhile(func() {
					for _, to := range []string{"app.log.2", "app.log.1"} {
						r.add("app.log", to+"\nunended")
						rotate(r, "app.log", to)
						r.compress(to)
					}
					r.add("app.log", "z\n")
				})
				r.start()
				r.expect("a app.log.2 unended app.log.1 unended z")
				r.expectStall()
			})
		})
	}
}

func TestAnArchiveThatLacksTheLastRowsIsNotSentAgain(t *testing.T) {
	eachWay(t, func(r *rig, meanwhile func(func())) {
		r.add("app.log", "a\n")
		r.start()
		packed := r.gzipped("a\n")
		meanwhile(func() { r.rename("app.log", "app.log.1"); r.add("app.log.1.gz", packed[:len(packed)-4]) })
		meanwhile(func() { r.add("app.log.1", "b\n"); r.add("app.log.1.gz", packed[len(packed)-4:]) })
		meanwhile(func() { r.remove("app.log.1"); r.add("app.log", "c\n") })
		r.expect("a b c")
		r.expectStall()
	})
}

func TestOldArchivesAreReadOnlyIfThePatternMatchesThem(t *testing.T) {
	t.Parallel()
	for pattern, want := range map[string]string{"app.log": "a b", "app.log*": "old a b"} {
		inRig(t, Options{Pattern: pattern}, func(r *rig) {
			r.add("app.log.1.gz", r.gzipped("old\n"))
			r.add("app.log", "a\n")
			r.start()
			r.stop()
			r.replace("app.log.2.gz", r.read("app.log.1.gz"))
			r.remove("app.log.1.gz")
			r.rename("app.log", "app.log.1")
			r.add("app.log", "b\n")
			r.start()
			r.expect(want)
		})
	}
}

func TestAnArchiveThatIsNotWholeSendsNothingAndIsNamed(t *testing.T) {
	t.Parallel()
	inRig(t, Options{Pattern: "app.log*"}, func(r *rig) {
		packed := r.gzipped(numbered(1, 2000))
		r.add("app.log.2.gz", r.gzipped("x\ny\n")+r.gzipped("z\n"))
		r.add("app.log.1.gz", packed[:len(packed)-20])
		r.add("app.log", "a\n")
		r.start()
		r.settle()
		r.expect("a")
		r.expectStall("app.log.1.gz: it cannot be unpacked", "app.log.2.gz: it holds several")
		r.add("app.log.1.gz", packed[len(packed)-20:])
		r.remove("app.log.2.gz")
		r.settle()
		r.expect("a\n"+numbered(1, 2000), "app.log.2.gz:1: rows are lost")
		r.expectStall()
	})
}

func TestAnArchiveIsUnpackedAboutOnceHoweverManyVisitsItTakes(t *testing.T) {
	t.Parallel()
	r := &rig{t: t, dir: t.TempDir()}
	text := strings.Repeat("\x00", chunkSize) + numbered(1, 99999)
	r.add("a.gz", r.gzipped(text))
	file, err := os.Open(filepath.Join(r.dir, "a.gz"))
	r.must(err)
	defer file.Close()
	u, streams := &unpacker{file: file}, map[*stream]bool{}
	for at := chunkSize; at < len(text); at += rand.IntN(chunkSize / 8) {
		for _, from := range []int{0, at, chunkSize, at - minTail} {
			data := make([]byte, min(headSize, len(text)-from))
			_, err := u.ReadAt(data, int64(from))
			if err != nil || !strings.HasPrefix(text[from:], string(data)) {
				t.Fatalf("at %d it gives %.20q and %v", from, data, err)
			}
			streams[u.streams[len(u.streams)-1]] = true
		}
	}
	if len(streams) > maxStreams {
		t.Errorf("it started %d times", len(streams))
	}
}

func TestTheNumberThatGzipHasFreedDoesNotLeadToALaterFile(t *testing.T) {
	eachWay(t, func(r *rig, meanwhile func(func())) {
		r.add("app.log", "started\n")
		r.start()
		meanwhile(func() {
			r.add("app.log.2.gz", r.gzipped("started\na\n"))
			r.add("app.log", "b\n")
			r.rename("app.log", "app.log.1")
			r.add("app.log", "c\n")
		})
		r.expect("started a started b c")
	})
}
