package rabbitmq

import (
	"errors"
	"time"
)

const (
	// maxRound is as many messages as a batch can have.
	maxRound = 1000
	// A body up to usualBody is within any broker's limit, unless that was set very low.
	usualBody = 64 << 10
	// A full queue that has taken a message within drainPatience is only slower than the
	// route. It is tried again after drainPause or more.
	drainPatience, drainPause = time.Second, 100 * time.Millisecond
)

// A pace says how many messages a round may have. It starts at one, doubles with each
// round that is confirmed, and falls back to one at a failure. So each try in an outage
// is a single message, and only that is repeated to the queues that did take it.
type pace struct {
	// extra is how many messages may go beside the first.
	extra int
	// suspects counts the next messages, among which is one that has closed the channel.
	suspects int
	// largestBody is the largest that was confirmed, and lastConfirm is when any was.
	largestBody int
	lastConfirm time.Time
	// routed is forgotten at each return, since the bindings may have changed.
	routed routedKeys
}

func newPace() pace { return pace{routed: routedKeys{}} }

func (p *pace) size() int { return 1 + p.extra }

// mayBeTooLarge reports whether a body should go alone. Over one that is too large the
// broker closes the channel, and the confirms of the others in its round are lost.
func (p *pace) mayBeTooLarge(body []byte) bool { return len(body) > max(usualBody, p.largestBody) }

// learn takes the verdicts on a round.
func (p *pace) learn(r *round, mayGrow bool) {
	confirmed, refused := 0, 0
	for i, verdict := range r.verdicts {
		switch {
		case verdict == nil:
			confirmed++
			p.largestBody = max(p.largestBody, len(r.messages[i].publishing.Body))
			p.routed.add(r.messages[i])
		case isRefusal(verdict):
			refused++
		case errors.Is(verdict, errReturned):
			clear(p.routed)
		}
	}
	if confirmed > 0 {
		p.lastConfirm = time.Now()
	}
	switch {
	case refused > 0 && len(r.messages) == 1:
		p.suspects = 0
	case refused > 0:
		p.extra, p.suspects = 0, refused
	case confirmed < len(r.messages):
		p.extra = 0
	case p.suspects > 0:
		p.suspects--
	case mayGrow:
		p.extra = min(p.extra+confirmed, maxRound-1)
	}
}

// pauseFor returns a short pause if the outage is a queue that is full and drains. The
// route's own pauses grow to seconds, and would starve that queue's consumers.
func (p *pace) pauseFor(outage error, patience time.Duration) (pause time.Duration, ok bool) {
	since := time.Since(p.lastConfirm)
	return max(since, drainPause), errors.Is(outage, errRejected) && since < patience
}
