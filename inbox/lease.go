package inbox

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/edgepost/edgepost/store"
)

// grantBytes is the payload after which a transaction grants no more leases.
const grantBytes = 2 << 20

var errLeaseLost = fmt.Errorf("%w: the lease has ended, and the message is no longer yours", store.ErrConflict)

// lease is the right to settle one message, as [Message.Lease] spells it.
type lease struct {
	route      *route
	seq, token uint64
}

func (l lease) String() string { return fmt.Sprintf("%s.%d.%x", l.route.cfg.Name, l.seq, l.token) }

func parseLease(routes *registry, text string) (lease, error) {
	name, rest, _ := strings.Cut(text, ".")
	seqText, tokenText, _ := strings.Cut(rest, ".")
	seq, seqErr := strconv.ParseUint(seqText, 10, 48)
	token, tokenErr := strconv.ParseUint(tokenText, 16, 64)
	if seqErr != nil || tokenErr != nil {
		return lease{}, fmt.Errorf("%w: %.100q is not a lease", store.ErrInvalid, text)
	}
	r, err := routes.named(name)
	if errors.Is(err, store.ErrNotFound) {
		err = errLeaseLost
	}
	return lease{r, seq, token}, err
}

// leases grants a route's leases, checks them, and takes back those that are over.
type leases struct {
	route   *route
	data    store.Data
	log     *messageLog
	order   *ordering
	queue   *queue
	settler *settler
}

// grant puts an item under a new lease, in the phase leased or handed.
func (ls *leases) grant(it *item, p phase, length time.Duration) Message {
	it.boot, it.until, it.token = ls.log.boot, forever, rand.Uint64()|1
	if length != forever {
		it.until, it.since = ls.route.after(length), ls.route.now()
		ls.data.Notify(ls.route.claims)
	}
	ls.order.moveAsHead(it, p)
	m := it.message()
	m.Lease, m.IdempotencyKey = lease{ls.route, m.Seq, it.token}.String(), idempotencyKey(ls.route, it)
	return m
}

// grantNext leases up to n messages, for as long as ok agrees. It also returns
// how long there will be no more.
func (ls *leases) grantNext(n int, length time.Duration, ok func(*item) bool) (granted []Message, idle time.Duration) {
	for size := 0; len(granted) < min(n, maxSteps) && size < grantBytes; {
		it := ls.queue.next()
		if it == nil {
			return granted, ls.queue.idle()
		}
		if !ok(it) {
			break
		}
		granted = append(granted, ls.grant(it, leased, length))
		size += len(it.msg.Data)
	}
	return granted, 0
}

// find returns the item that a lease is still good for.
func (ls *leases) find(l lease) (*item, error) {
	if it := ls.log.find(l.seq); it != nil && it.token == l.token {
		if it.phase == handed || it.phase == leased && it.boot == ls.log.boot && ls.route.now() < it.until {
			return it, nil
		}
	}
	return nil, fmt.Errorf("settle message %d of route %s: %w", l.seq, ls.route.cfg.Name, errLeaseLost)
}

// reclaim ends the leases that have run out, and returns how long the others
// will last. That is 0 if the transaction could not take them all.
func (ls *leases) reclaim() time.Duration {
	for ; ls.log.counts.in[leased] > 0; ls.log.steps++ {
		e, ok := ls.log.first(leased, "")
		if !ok {
			break
		}
		if left := ls.log.ends(e) - ls.route.now(); left > 0 || ls.log.spent() {
			return max(left, 0)
		}
		ls.takeBack(ls.log.at(leased, e))
	}
	return forever
}

// reclaimAll ends some leases whatever their time, and reports whether none is left.
func (ls *leases) reclaimAll() bool {
	entries := ls.log.keys.scan(ls.log.keys.key(tagLeased, ""), maxSteps)
	for _, e := range entries {
		ls.takeBack(ls.log.at(leased, e))
	}
	return len(entries) < maxSteps
}

func (ls *leases) takeBack(it *item) {
	switch {
	case it.damaged:
		ls.settler.quarantine(it)
	case it.boot != ls.log.boot: // A restart is no failure, but the work may have been done.
		it.attempts.tries++
		if it.until == forever {
			it.attempts.crashes++
		}
		ls.order.schedule(it, 0)
	case it.until == forever || ls.route.activity.excused(it.since):
		ls.order.schedule(it, 0)
	default:
		ls.settler.fail(it, fmt.Errorf("its lease of %v ran out", (it.until-it.since).Round(time.Millisecond)))
	}
}
