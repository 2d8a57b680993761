package logfile

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestOnlyNamesThatDifferInADateAreOneSeries(t *testing.T) {
	t.Parallel()
	for pair, want := range map[[2]string]bool{
		{"/l/20260131.csv", "/l/20260201.csv"}:                 true,
		{"/l/a_2026-01-31T23.csv", "/l/a_2026-02-01T00.csv"}:   true,
		{"/l/a20260131_235900.csv", "/l/a20260201_000000.csv"}: true,
		{"/l/2026/01/31/a.csv", "/l/2026/02/01/a.csv"}:         true,
		{"/l/20260131-north.csv", "/l/20260201-south.csv"}:     false,
		{"/l/20260131-01.csv", "/l/20260131-02.csv"}:           false,
		{"/l/pump-1.csv", "/l/pump-2.csv"}:                     false,
		{"/l/serial-120260131.csv", "/l/serial-120260201.csv"}: false,
		{"/l/serial-20263417.csv", "/l/serial-20263418.csv"}:   false,
	} {
		if got := seriesOf(pair[0]) == seriesOf(pair[1]); got != want {
			t.Errorf("that %q are one series is %t", pair, got)
		}
	}
}

func TestALargeFileIsFinishedBeforeThatOfTheNextDay(t *testing.T) {
	t.Parallel()
	inRig(t, Options{Pattern: "*"}, func(r *rig) {
		const rowSize = 64 << 10
		r.add("2026-01-31.log", strings.Repeat(strings.Repeat("x", rowSize-1)+"\n", turnSize/rowSize+16))
		r.add("2026-02-01.log", "next\n")
		r.start()
		if at := slices.Index(r.rows, "next"); at != turnSize/rowSize+16 {
			t.Fatalf("the next day's row is number %d of %d", at+1, len(r.rows))
		}
	})
}

func TestTheUnendedLastRowOfADayIsSentOnceTheLoggerWritesTheNext(t *testing.T) {
	t.Parallel()
	inRig(t, Options{Pattern: "*.log"}, func(r *rig) {
		r.add("2026-01-31.log", "a\nb")
		r.start()
		r.settle()
		r.expect("a")
		r.add("2026-02-01.log", "c\nd")
		r.settle()
		r.expect("a b c")
		r.expectStall("2026-02-01.log: line 2 has no line end")
	})
}

func TestAFileFromAWrongClockDoesNotEndTheRowsOfToday(t *testing.T) {
	t.Parallel()
	inRig(t, Options{Pattern: "*.log"}, func(r *rig) {
		r.add("2099-01-01.log", "z\n")
		r.add("2026-01-31.log", "a\nb")
		writer, err := os.OpenFile(r.path("2026-01-31.log"), os.O_WRONLY, 0)
		r.must(err)
		defer writer.Close()
		r.start()
		for range 2 {
			r.settle()
			r.add("2026-01-31.log", "b")
		}
		r.add("2026-01-31.log", "\n")
		r.settle()
		r.expect("a z bbb")
	})
}
