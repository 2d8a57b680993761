package clock

import (
	"context"
	"time"
)

// These are in milliseconds, as a [Stamp] is.
const (
	// tolerance is how far two clocks may differ and both count as right.
	tolerance = 10_000
	// A clock that nothing steers drifts by less than one part in driftRatio.
	driftRatio = 10_000

	// A clock that reads before 2025 was never set, and one from 2100 on is broken.
	firstDate, endDate = 1_735_689_600_000, 4_102_444_800_000
	// longestLag is the most that a clock which was once set is believed to be behind.
	longestLag = 10 * 365 * 24 * 3_600_000
)

// Plausible reports whether a working clock could read the date, in Unix milliseconds.
func Plausible(date int64) bool { return firstDate <= date && date < endDate }

// Reading pairs this machine's clocks with the true date.
type Reading struct {
	Own Stamp
	// Date is the true date at Own, give or take Slack.
	Date, Slack int64
}

// Between returns the reading of a broker that told its time between two stamps.
func Between(asked, answered Stamp, told time.Time) Reading {
	half := (answered.Uptime - asked.Uptime) / 2
	return Reading{Own: answered, Date: told.UnixMilli() + half, Slack: half}
}

// Teller is a session that knows its broker's time.
type Teller interface {
	// BrokerTime returns the latest reading, which is zero if there is none.
	// It does not block.
	BrokerTime() Reading
	// AskTime takes a fresh reading from the server of a stream.
	AskTime(ctx context.Context, stream string) error
}

// dateAt returns the true date at an uptime of the reading's boot.
func (r Reading) dateAt(uptime int64) int64 { return r.Date + uptime - r.Own.Uptime }

// slackAt returns how far dateAt may be out.
func (r Reading) slackAt(uptime int64) int64 { return r.Slack + abs(uptime-r.Own.Uptime)/driftRatio }

// refutes reports whether the reading shows a stamp of its boot to have a wrong date.
func (r Reading) refutes(s Stamp) bool {
	return abs(r.dateAt(s.Uptime)-s.Date) > tolerance+r.slackAt(s.Uptime)
}

// covers reports whether the reading is of the stamp's boot.
func (r Reading) covers(s Stamp) bool { return s.Boot != 0 && s.Boot == r.Own.Boot }

// correct returns the date of a stamp that the reading covers: its own, unless that is refuted.
func (r Reading) correct(s Stamp) int64 {
	if r.refutes(s) {
		return r.dateAt(s.Uptime)
	}
	return s.Date
}

// differs reports whether two readings of one boot cannot both be right.
func (r Reading) differs(other Reading) bool {
	r.Slack += other.Slack
	return r.refutes(Stamp{Date: other.Date, Uptime: other.Own.Uptime})
}

// absurd reports whether it is the broker's clock that must be wrong.
func (r Reading) absurd() bool {
	return !Plausible(r.Date) || Plausible(r.Own.Date) && r.Date-r.Own.Date > longestLag
}
