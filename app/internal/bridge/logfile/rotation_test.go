package logfile

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// eachWay runs a test for a path and for a pattern that matches rotated files too, with
// the source on and off during what happens between before and after.
func eachWay(t *testing.T, test func(r *rig, meanwhile func(func()))) {
	t.Parallel()
	for _, pattern := range []string{"app.log", "app.log*"} {
		for _, off := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s,off=%t", pattern, off), func(t *testing.T) {
				inRig(t, Options{Pattern: pattern}, func(r *rig) {
					test(r, func(change func()) {
						if off {
							r.stop()
						}
						change()
						if off {
							r.start()
						}
						r.settle()
					})
				})
			})
		}
	}
}

func TestFilesThatWereRenamedAreFinishedOldestFirst(t *testing.T) {
	for name, names := range map[string][3]string{
		"falling": {"app.log.11", "app.log.10", "app.log.9"},
		"rising":  {"app.log.9", "app.log.10", "app.log.11"},
		"dated":   {"app.log-20260130", "app.log-20260131", "app.log-20260201"},
		"inside":  {"app-2026-01-31T10-00.log", "app-2026-01-31T11-00.log", "app-2026-02-01T09-00.log"},
	} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, func(r *rig, meanwhile func(func())) {
				r.add("app.log", "a\n")
				r.start()
				meanwhile(func() {
					for i, to := range names {
						r.add("app.log", fmt.Sprintln(i))
						r.rename("app.log", to)
					}
					r.add("app.log", "z\n")
				})
				r.expect("a 0 1 2 z")
				r.expectStall()
			})
		})
	}
}

func TestAFileIsFoundUnderAnyNameBesideThePath(t *testing.T) {
	eachWay(t, func(r *rig, meanwhile func(func())) {
		r.add("app.log", "a\n")
		r.start()
		meanwhile(func() { r.rename("app.log", "archive"); r.add("archive", "b\n"); r.add("other", "x\n") })
		meanwhile(func() { r.add("archive", "c\n"); r.add("app.log", "d\n") })
		r.expect("a b c d")
	})
}

func TestTheCopyOfATruncatedFileIsFinishedFirst(t *testing.T) {
	eachWay(t, func(r *rig, meanwhile func(func())) {
		r.add("app.log", "a\n")
		r.start()
		meanwhile(func() {
			r.add("app.log", "b\n")
			r.copyTruncate("app.log", "app.log.2")
			r.add("app.log", "c\n")
			r.copyTruncate("app.log", "app.log.1")
			r.add("app.log", "d\ne\nf\n")
		})
		r.expect("a b c d e f")
	})
}

func TestACopyThatIsStillBeingMadeIsNotANewFile(t *testing.T) {
	eachWay(t, func(r *rig, meanwhile func(func())) {
		r.add("app.log", "a\nb\n")
		r.start()
		meanwhile(func() { r.add("app.log.1", "a\n") })
		// Row c is read, and misses the copy.
		meanwhile(func() { r.add("app.log.1", "b\n"); r.add("app.log", "c\n") })
		meanwhile(func() { r.truncate("app.log", 0); r.add("app.log", "d\n") })
		r.expect("a b c d")
	})
}

func TestAHoleFromALoggerThatDoesNotAppendIsPassed(t *testing.T) {
	eachWay(t, func(r *rig, meanwhile func(func())) {
		r.add("app.log", "a\n")
		r.start()
		for i, to := range []string{"app.log-20260101", "app.log-20260102"} {
			meanwhile(func() {
				r.copyTruncate("app.log", to)
				r.truncate("app.log", (i+1)*3*chunkSize)
				r.add("app.log", fmt.Sprintln(i))
			})
		}
		r.expect("a 0 1")
	})
}

func TestAFileThatBeginsAgainWithTheSameRowsIsANewOne(t *testing.T) {
	for name, rotate := range map[string]func(*rig, string, string){"rename": (*rig).rename, "copy": (*rig).copyTruncate} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, func(r *rig, meanwhile func(func())) {
				r.add("app.log", "started\n")
				r.start()
				meanwhile(func() { r.add("app.log", "a\n"); rotate(r, "app.log", "app.log.1"); r.add("app.log", "started\nb\n") })
				r.expect("started a started b")
			})
		})
	}
}

func TestAFileThatIsWrittenAnewWithOtherRowsIsReadFromItsStart(t *testing.T) {
	t.Parallel()
	inRig(t, Options{}, func(r *rig) {
		r.add("app.log", "started\na\nb\nc\nd\ne\n")
		r.start()
		r.truncate("app.log", 0)
		r.add("app.log", "started\nf\ng\nh\ni\nj\nk\n")
		r.settle()
		r.expect("started a b c d e started f g h i j k")
	})
}

func TestEqualFilesOfTwoLoggersAreTwoFiles(t *testing.T) {
	t.Parallel()
	inRig(t, Options{Pattern: "*.log", Subject: "log.{file}"}, func(r *rig) {
		r.add("pump.log", "a\n")
		r.start()
		r.add("pump-2.log", "a\n")
		r.add("pump *.>.log", "a\n")
		r.settle()
		r.expect("a a a")
		if got := strings.Join(r.subjects, " "); got != "log.pump_log log.pump_____log log.pump-2_log" {
			t.Fatalf("the subjects are %s", got)
		}
	})
}

func TestAFileThatIsSavedAnewWithMoreIsNotSentAgain(t *testing.T) {
	eachWay(t, func(r *rig, meanwhile func(func())) {
		r.add("app.log", "a\n")
		r.start()
		meanwhile(func() { r.replace("app.log", "a\nb\n") })
		meanwhile(func() { r.rename("app.log", "app.log~"); r.add("app.log", "a\nb\nc\n") })
		r.truncate("app.log", 1)
		r.look()
		r.add("app.log", "\nb\nc\nd\n")
		r.settle()
		r.expect("a b c d")
	})
}

func TestFilesAreKnownWhenAllTheirNumbersHaveChanged(t *testing.T) {
	eachWay(t, func(r *rig, meanwhile func(func())) {
		r.add("app.log", "started\n")
		r.start()
		meanwhile(func() { r.rename("app.log", "app.log.1"); r.add("app.log", "started\na\n") })
		meanwhile(func() {
			r.replace("app.log.2", "started\n")
			r.replace("app.log.1", "started\na\nb\n")
			r.replace("app.log", "started\nc\n")
		})
		r.expect("started started a b started c")
	})
}

func TestOldFilesBesideThePathAreNeverSent(t *testing.T) {
	t.Parallel()
	inRig(t, Options{}, func(r *rig) {
		r.add("app.log.1", "old\n")
		r.add("app.log", "a\n")
		r.start()
		r.add("app.log.7", "unpacked\n")
		r.add("app.log.bak", "a\n")
		r.settle()
		r.stop()
		r.rename("app.log.1", "app.log.2")
		r.rename("app.log", "app.log.1")
		r.add("app.log", "b\n")
		r.start()
		r.expect("a b")
	})
}

func TestAFinishedFileIsCompressedWithNoAlarm(t *testing.T) {
	eachWay(t, func(r *rig, meanwhile func(func())) {
		r.add("app.log", "a\n")
		r.start()
		meanwhile(func() { r.rename("app.log", "app.log.1"); r.add("app.log", "b\n") })
		meanwhile(func() {
			r.rename("app.log.1", "app.log.2")
			r.compress("app.log.2")
			r.rename("app.log", "app.log.1")
			r.add("app.log", "c\n")
		})
		r.expect("a b c")
		r.expectStall()
	})
}

func TestTheLastRowOfARotatedFileGoesBeforeTheFirstOfTheNext(t *testing.T) {
	t.Parallel()
	inRig(t, Options{}, func(r *rig) {
		r.add("app.log", "a\nb")
		writer, err := os.OpenFile(r.path("app.log"), os.O_WRONLY, 0)
		r.must(err)
		defer writer.Close()
		r.start()
		r.rename("app.log", "app.log.1")
		r.add("app.log", "")
		r.settle()
		r.expect("a")
		r.expectStall("app.log.1: line 2 has no line end")
		r.add("app.log.1", "b")
		r.add("app.log", "c\n")
		r.settle()
		r.expect("a bb c")
		r.expectStall()
		r.add("app.log.1", "b\nd\n")
		r.settle()
		r.expect("a bb c d", "app.log.1:2: it is the rest of a row")
	})
}

func TestAPowerCutRepeatsNothingAndJoinsNothing(t *testing.T) {
	t.Parallel()
	const row = len("row-00001\n")
	for _, c := range []struct {
		name       string
		lost, nuls int
		// early is set if the logger starts before the node.
		early bool
		dead  []string
	}{
		{name: "rows", lost: 3 * row},
		{name: "rows, and more come", lost: 3 * row, early: true},
		{name: "half a row", lost: 3*row + 4},
		{name: "padded", lost: 3*row + 4, nuls: 3*row + 4},
		{name: "padded, and more come", lost: 3*row + 4, nuls: 3*row + 4, early: true},
		{name: "padded beyond the tail", lost: 600*row + 4, nuls: 600*row + 4, early: true},
		{name: "padding alone", nuls: 2 * chunkSize, early: true},
		{name: "beyond the tail", lost: 600 * row, dead: []string{"app.log:1401: rows may be missing"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			inRig(t, Options{}, func(r *rig) {
				r.add("app.log", numbered(1, 2000))
				r.start()
				r.stop()
				r.truncate("app.log", 2000*row-c.lost)
				r.truncate("app.log", 2000*row-c.lost+c.nuls)
				if !c.early {
					r.start()
				}
				r.add("app.log", numbered(2001, 2010))
				r.start()
				r.settle()
				r.expect(numbered(1, 2010), c.dead...)
			})
		})
	}
}

func TestAMissingFolderKeepsItsPositions(t *testing.T) {
	eachWay(t, func(r *rig, meanwhile func(func())) {
		r.add("app.log", "a\n")
		r.start()
		meanwhile(func() { r.must(os.Rename(r.dir, r.dir+"-card")) })
		r.expectStall("no file matches")
		meanwhile(func() { r.must(os.Mkdir(r.dir, 0o700)) })
		meanwhile(func() {
			r.remove("")
			r.must(os.Rename(r.dir+"-card", r.dir))
			r.replace("app.log.1", "a\nb\n")
			r.replace("app.log", "c\n")
		})
		r.expect("a b c")
		r.expectStall()
	})
}

func TestPositionsOfDeletedFilesDoNotPileUp(t *testing.T) {
	t.Parallel()
	inRig(t, Options{Pattern: "*.log"}, func(r *rig) {
		r.start()
		for day := range 2 * keptGone {
			r.add(fmt.Sprint(day, ".log"), numbered(day, day))
			if day > 0 {
				r.remove(fmt.Sprint(day-1, ".log"))
			}
			r.pass(retryTime + shortestPause)
		}
		r.expect(numbered(0, 2*keptGone-1))
		if len(r.positions) > keptGone+3 {
			t.Fatalf("one file has %d positions", len(r.positions))
		}
	})
}
