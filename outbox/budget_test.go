package outbox

import (
	"testing"
	"time"
)

func alarm(data string) Message { return Message{Subject: "s.a", Data: []byte(data), Lane: UrgentLane} }

func TestAPauseLastsThroughARestart(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.run(Config{})
		r.must(r.Pause(t.Context()))
		r.put(msg("1"))
		r.run(Config{})
		r.untilWaiting("paused")
		r.until("the link is up", func(Status) bool { return r.link.State().Up })
		time.Sleep(100 * time.Millisecond)
		r.wantStream()
		r.must(r.Resume(t.Context()))
		r.flush()
		r.wantStream("1")
	})
}

func TestTheRateIsNeverExceeded(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		const rate = 100_000
		start := time.Now()
		r.run(Config{Rate: rate})
		r.put(numbered(0, 300, 1000)...)
		r.until("all is sent", func(s Status) bool {
			// It starts with one second in hand, and may overshoot by a message.
			if sent, allowed := float64(s.Sent)*1000, (time.Since(start).Seconds()+1.1)*rate; sent > allowed {
				t.Fatalf("%v bytes were sent when %v were allowed", sent, allowed)
			}
			return s.Pending == 0
		})
		r.wantStream(numbers(0, 300)...)
	})
}

func TestABudgetHoldsBackAllButUrgentLanesUntilTheNextPeriod(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		cfg := Config{Budget: 100_000, BudgetPeriod: Day}
		today := time.Date(2027, 3, 1, 12, 0, 0, 0, time.UTC)
		r.dateAt.Store(&today)
		r.run(cfg)
		r.put(numbered(0, 120, 1000)...)
		r.untilWaiting("budget")
		r.stop()
		s := r.status()
		if carried := r.proxy.Bytes(); s.BudgetUsed < carried*99/100 || carried > 110_000 || s.Pending == 0 {
			t.Fatalf("the link carried %d bytes: %+v", carried, s)
		}

		// Neither a restart nor a clock that was reset earns a new budget.
		for _, date := range []time.Time{time.Unix(0, 0), today} {
			r.dateAt.Store(&date)
			r.run(cfg)
			r.put(alarm("alarm"))
			r.until("the alarm is sent", func(s Status) bool { return s.Lanes[1].Pending == 0 })
			r.stop()
			if now := r.status(); now.Pending != s.Pending {
				t.Fatalf("%d are pending, and were %d", now.Pending, s.Pending)
			}
		}
		r.start()
		r.dateAt.Store(new(today.AddDate(0, 0, 1)))
		r.flush()
	})
}

func TestABudgetRenewsByRunningTimeWhenTheClockIsStuck(t *testing.T) {
	eachEngine(t, func(_ *testing.T, r *rig) {
		r.dateAt.Store(new(time.Unix(0, 0)))
		r.run(Config{Budget: 100_000, BudgetPeriod: Day})
		r.put(numbered(0, 120, 1000)...)
		r.untilWaiting("budget")
		r.stop()
		r.age(25 * time.Hour)
		r.start()
		r.flush()
	})
}

func TestLingerGathersUntilItsTimeAnAlarmOrAFlush(t *testing.T) {
	eachEngine(t, func(_ *testing.T, r *rig) {
		r.run(Config{Linger: time.Hour})
		var want []string
		for _, release := range []func(){
			r.flush,
			func() { r.put(alarm("alarm")); want = append(want, "alarm") },
			func() { r.stop(); r.age(time.Hour); r.start() },
		} {
			r.put(latest("a", "replaced"))
			r.untilWaiting("gathered")
			time.Sleep(100 * time.Millisecond)
			r.put(latest("a", "reading"))
			r.wantStream(want...)
			release()
			want = append(want, "reading")
			r.until("all is sent", func(s Status) bool { return s.Pending == 0 })
			r.wantStream(want...)
			r.stop()
			r.start()
		}
	})
}

func TestTrafficInANewPeriodIsSavedWithNothingToSend(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		today := time.Date(2027, 3, 1, 12, 0, 0, 0, time.UTC)
		r.dateAt.Store(&today)
		r.open(Config{Budget: 1_000_000, BudgetPeriod: Day})
		r.budget.used = 900_000
		r.must(r.saveClock(t.Context()))
		r.dateAt.Store(new(today.AddDate(0, 0, 1)))
		r.budget.count()
		r.budget.used += 500_000
		if !r.budget.needsSaving() {
			t.Error("a crash would forget half of the new day's budget")
		}
	})
}
