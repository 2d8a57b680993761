package clock

import (
	"strings"
	"testing"
	"time"
)

const day = 24 * time.Hour

// started is when each machine of these tests truly started.
var started = time.Date(2027, 3, 1, 8, 0, 0, 0, time.UTC)

// unset is the error of a clock that starts in 1970.
var unset = time.Unix(0, 0).Sub(started)

// at returns a stamp of boot 1, by a clock that is so far ahead.
func at(uptime, ahead time.Duration) Stamp {
	return Stamp{Date: started.Add(uptime + ahead).UnixMilli(), Boot: 1, Uptime: uptime.Milliseconds()}
}

func inBoot(boot uint32, s Stamp) Stamp {
	s.Boot = boot
	return s
}

// told returns a reading with no round trip, of a broker that is so far ahead.
func told(own Stamp, ahead time.Duration) Reading {
	return Between(own, own, started.Add(time.Duration(own.Uptime)*time.Millisecond+ahead))
}

func TestAStampGetsTheBestDateThatIsKnown(t *testing.T) {
	const minute, hour, none = time.Minute, time.Hour, time.Duration(-1)
	for name, c := range map[string]struct {
		stamp, now Stamp
		heard      []Reading
		want       time.Duration // since started
		fault      string
	}{
		"right and offline":      {at(minute, 0), at(7*day, 0), nil, minute, ""},
		"a small difference":     {at(minute, 9*time.Second), at(hour, 9*time.Second), []Reading{told(at(hour, 9*time.Second), 0)}, minute + 9*time.Second, ""},
		"a larger difference":    {at(minute, 12*time.Second), at(hour, 12*time.Second), []Reading{told(at(hour, 12*time.Second), 0)}, minute, "12s ahead of"},
		"a week of drift":        {at(minute, 0), at(7*day, 0), []Reading{told(at(7*day, 0), 40*time.Second)}, minute, "40s behind"},
		"1970 and offline":       {at(minute, unset), at(hour, unset), nil, none, "reads 1970-01-01"},
		"1970 and linked":        {at(minute, unset), at(hour, unset), []Reading{told(at(hour, unset), 0)}, minute, "20878 days behind"},
		"1970 and then NTP":      {at(minute, unset), at(hour, 0), nil, minute, ""},
		"last shutdown, NTP":     {at(minute, -3*day), at(hour, 0), []Reading{told(at(hour, 0), 0)}, minute, ""},
		"NTP after the reading":  {at(30*minute, 0), at(hour, 0), []Reading{told(at(minute, -3*day), 0)}, 30 * minute, ""},
		"a broker on this clock": {at(minute, -3*day), at(hour, 0), []Reading{told(at(minute, -3*day), -3*day)}, minute, ""},
		"a jump to 1970":         {at(30*minute, unset), at(hour, unset), []Reading{told(at(minute, 0), 0)}, 30 * minute, "behind"},
		"a broker in 1970":       {at(minute, 0), at(hour, 0), []Reading{told(at(hour, 0), unset)}, minute, "broker's clock reads 1970"},
		"a broker in 2046":       {at(minute, 0), at(hour, 0), []Reading{told(at(hour, 0), 7168*day)}, minute, "broker's clock reads 2046"},
		"both in 1970":           {at(minute, unset), at(hour, unset), []Reading{told(at(hour, unset), unset)}, none, "carry no time"},
		"a broker that is fixed": {at(minute, 0), at(hour, 0), []Reading{told(at(minute, 0), day), told(at(hour, 0), 0)}, minute, ""},
		"a long round trip":      {at(minute, 0), at(hour, 0), []Reading{Between(at(hour-minute, 0), at(hour, 0), started.Add(hour-minute))}, minute, ""},
		"the better of two": {at(minute, day), at(hour, day), []Reading{
			told(at(50*minute, day), 0), Between(at(hour-minute, day), at(hour, day), started.Add(hour)),
		}, minute, "24h0m0s ahead"},
		"half the round trip": {at(minute, day), at(hour, day), []Reading{
			Between(at(hour-4*time.Second, day), at(hour, day), started.Add(hour-2*time.Second)),
		}, minute, "ahead"},
		"another boot":              {inBoot(2, at(minute, 0)), at(day, -hour), []Reading{told(at(day, -hour), 0)}, minute, "behind"},
		"another boot in 1970":      {inBoot(2, at(minute, unset)), at(day, unset), []Reading{told(at(day, unset), 0)}, none, "behind"},
		"another boot, to come":     {inBoot(2, at(minute, 9*day)), at(day, 0), []Reading{told(at(day, 0), 0)}, none, ""},
		"another boot, no broker":   {inBoot(2, at(9*day, 0)), at(day, 0), nil, 9 * day, ""},
		"a date by a right clock":   {inBoot(0, at(minute, 0)), at(hour, 0), []Reading{told(at(hour, 0), 0)}, minute, ""},
		"a date by the wrong one":   {inBoot(0, at(minute, -day)), at(hour, -day), []Reading{told(at(hour, -day), 0)}, none, "behind"},
		"a date from before it was": {inBoot(0, at(0, -2*day)), at(hour, -day), []Reading{told(at(hour, -day), 0)}, -2 * day, "behind"},
	} {
		k := Recall(nil, c.now)
		for _, r := range c.heard {
			k.Hear(r)
		}
		want := started.Add(c.want)
		if c.want == none {
			want = time.Time{}
		}
		if got := k.Date(c.stamp, c.now); !got.Equal(want) {
			t.Errorf("%s: the date is %v, want %v", name, got.UTC(), want)
		}
		if fault, _ := k.Fault(c.now); !strings.Contains(fault, c.fault) || c.fault == "" && fault != "" {
			t.Errorf("%s: the fault is %q, want %q", name, fault, c.fault)
		}
	}
}

func TestOnlyBootsWithAWrongClockAreRemembered(t *testing.T) {
	var stored []byte
	for boot := uint32(1); boot <= maxBoots+1; boot++ {
		now := inBoot(boot, at(time.Hour, -day))
		k := Recall(stored, now)
		if k.Hear(told(now, -day+time.Second)); k.Unsaved(now) {
			t.Fatalf("boot %d: a right clock wants saving", boot)
		}
		if k.Hear(told(now, 0)); !k.Unsaved(now) {
			t.Fatalf("boot %d: a wrong clock does not want saving", boot)
		}
		k.Remember(now)
		stored = k.Encode()
		if again := Recall(stored, now); k.Unsaved(now) || again.Unsaved(now) {
			t.Fatalf("boot %d: it wants saving twice", boot)
		}
	}
	now := inBoot(99, at(day, 0))
	k := Recall(stored, now)
	for boot, want := range map[uint32]time.Time{1: started.Add(-day), 2: started, maxBoots + 1: started} {
		if got := k.Date(inBoot(boot, at(0, -day)), now); !got.Equal(want) {
			t.Errorf("boot %d started at %v, want %v", boot, got, want)
		}
	}
}

func TestAnEarlierDateIsPlacedInThisBootOnlyIfItMustBe(t *testing.T) {
	for _, c := range []struct {
		uptime, ahead time.Duration
		placed        bool
	}{
		{90 * time.Minute, 0, true}, {time.Minute, 0, false}, {-time.Minute, 0, false}, {3 * time.Hour, 0, false},
		{time.Minute, unset, false}, {90 * time.Minute, unset, true},
	} {
		k, want := Recall(nil, at(time.Hour, c.ahead)), at(c.uptime, c.ahead)
		if !c.placed {
			want = Stamp{Date: want.Date}
		}
		if got := k.Backdate(want.Date, at(2*time.Hour, c.ahead)); got != want {
			t.Errorf("%+v: got %+v, want %+v", c, got, want)
		}
	}
}

func TestAStoredCorrectionThatCannotBeRightIsIgnored(t *testing.T) {
	const ahead = 1000 * day
	set := at(7*day, ahead)
	k := Recall(nil, at(0, 0))
	k.Remember(set)

	now := inBoot(2, at(8*day, 0))
	k = Recall(k.Encode(), now)
	k.Hear(told(now, 0))
	if got := k.Date(at(day, 0), now); !got.Equal(started.Add(day)) {
		t.Errorf("a commit by the right clock has the date %v", got)
	}
	if got := k.Date(set, now); !got.IsZero() {
		t.Errorf("a commit by the wrong clock has the date %v", got)
	}
}

func TestADateThatTwoBootsHaveShownIsLeftOut(t *testing.T) {
	// The machine was off for a week, and its clock went on from the time that it last saved.
	opened := at(time.Minute, -7*day)
	for name, now := range map[string]Stamp{"still behind": at(time.Hour, -7*day), "set since": at(time.Hour, 0)} {
		k := Recall(nil, opened)
		s := k.Backdate(at(30*time.Second, -7*day).Date, opened)
		k.Hear(told(now, 0))
		if got := k.Date(s, now); !got.IsZero() {
			t.Errorf("%s: the date is %v", name, got)
		}
	}
}

func TestAnUnknownDateStaysUnknownOnAClockThatHasShownIt(t *testing.T) {
	now := at(time.Hour, unset-time.Minute)
	k := Recall(nil, at(0, unset-time.Minute))
	k.Hear(told(now, 0))
	if got := k.Date(k.Backdate(Unknown.UnixMilli(), now), now); !got.IsZero() {
		t.Errorf("the date is %v", got)
	}
}

func TestTwoReadersOfTheMachineAgree(t *testing.T) {
	var a, b Machine
	first := a.Now()
	time.Sleep(30 * time.Millisecond)
	carried, fresh := a.Now(), b.Now()
	if first.Boot == 0 || fresh.Boot != first.Boot || carried.Uptime < first.Uptime+29 || fresh.Uptime < first.Uptime+29 || fresh.JumpedSince(carried) {
		t.Errorf("read %+v, then %+v and %+v", first, carried, fresh)
	}
}

func FuzzRecall(f *testing.F) {
	now := at(time.Hour, unset)
	k := Recall(nil, now)
	k.Hear(told(now, 0))
	k.Remember(now)
	f.Add(k.Encode())
	f.Fuzz(func(t *testing.T, stored []byte) {
		k := Recall(stored, now)
		k.Hear(told(now, 0))
		if got := k.Date(at(0, unset), now); got.Sub(started).Abs() > time.Minute {
			t.Errorf("what was stored outweighs the broker: %v", got)
		}
		if again := Recall(k.Encode(), now); string(again.Encode()) != string(k.Encode()) {
			t.Error("it changes when it is stored again")
		}
	})
}
