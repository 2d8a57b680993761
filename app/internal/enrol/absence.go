package enrol

import (
	"context"
	"sync"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/wake"
	"github.com/edgepost/edgepost/transport"
)

// The only proof that a node has not run a command is that it has not been
// connected since before the command existed. What a consumer was delivered proves
// nothing, since it may have gone into a dead link, and a node asks for more before
// it has stored what it got. So the gate notes when each node left.
//
// That is kept in memory only, so each node counts as there until the hub's start. A
// stored absence would prove nothing: the folder may be a copy from before a login.

// anonymous is the user of a client that an open hub takes, which may be any node.
const anonymous = ""

// absence says which commands existed when a user was last connected.
type absence struct {
	// since is zero until the others have been looked up.
	since time.Time
	// seq was the end of the down stream, which was created at stream.
	seq    uint64
	stream time.Time
	// committed also covers what has been sent, or sent again, behind seq.
	committed lastNumbers
}

// precedes reports whether the absence began before the command existed.
func (a absence) precedes(c command) bool {
	id, ours := ids.Parse(c.id)
	return !a.since.IsZero() && (c.seq == 0 || c.seq > a.seq) && (!ours || !a.committed.covers(id))
}

// absences is what the gate knows of who has been away, and since when.
type absences struct {
	left chan struct{} // receives when a user's connection has ended

	mu sync.Mutex
	// byUser has nil for a user who may be connected. Users who left together share
	// an absence. The entry of hubUser stands for all who have none of their own.
	byUser map[string]*absence
	barred map[string]int
}

func newAbsences() *absences {
	return &absences{left: make(chan struct{}, 1), byUser: map[string]*absence{hubUser: nil}, barred: map[string]int{}}
}

// admit ends the absence of a user who has logged in, or reports false if the
// login must be refused so that the absence stays true.
func (a *absences) admit(user string) bool {
	if user == hubUser || user == OperatorUser {
		return true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.barred[user] > 0 {
		return false
	}
	a.byUser[user] = nil
	return true
}

// bar refuses a user's logins until lift is called.
func (a *absences) bar(user string) (lift func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.barred[user]++
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.barred[user]--
		if a.barred[user] == 0 {
			delete(a.barred, user)
		}
	}
}

// of returns a zero absence for a user who may be connected, and in place of one
// that began with another down stream than that created at stream.
func (a *absences) of(user string, stream time.Time) absence {
	a.mu.Lock()
	defer a.mu.Unlock()
	found, own := a.byUser[user]
	if !own {
		found = a.byUser[hubUser]
	}
	if found == nil || !found.stream.Equal(stream) {
		return absence{}
	}
	return *found
}

// begin gives the users who have left one absence, which is yet to be filled in.
// It returns nil if nobody has left.
func (a *absences) begin(connected func() map[string]bool) (begun *absence) {
	a.mu.Lock()
	defer a.mu.Unlock()
	there, fresh := connected(), &absence{}
	for user, known := range a.byUser {
		if known == nil && (user == hubUser || !there[user]) {
			a.byUser[user], begun = fresh, fresh
		}
	}
	return begun
}

func (a *absences) fill(begun *absence, with absence) {
	a.mu.Lock()
	defer a.mu.Unlock()
	*begun = with
}

// connected returns the users who have a connection.
func (g *gate) connected() map[string]bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	users := map[string]bool{}
	for _, user := range g.users {
		users[user] = true
	}
	return users
}

// WatchAbsences notes when nodes leave, until ctx ends. The hub must own its server.
func (h *Hub) WatchAbsences(ctx context.Context, link transport.Link) {
	const rest = 50 * time.Millisecond // lets those who leave together share a look
	absences := h.gate.absences
	wake.Up(absences.left)
	for ctx.Err() == nil {
		select {
		case <-absences.left:
			if begun := absences.begin(h.gate.connected); begun != nil {
				absences.fill(begun, h.absenceOfNow(ctx, link))
				backoff.Sleep(ctx, rest)
			}
		case <-ctx.Done():
		}
	}
}

// absenceOfNow tries until ctx ends. A later answer only proves less.
func (h *Hub) absenceOfNow(ctx context.Context, link transport.Link) absence {
	for tries := 1; ctx.Err() == nil; tries++ {
		before, err := h.pastOfNow(ctx)
		floor, unfound := h.floor(ctx, link)
		if err == nil && unfound == nil {
			return absence{since: time.Now(), seq: floor.Seq, stream: floor.Created, committed: before.Committed}
		}
		backoff.Sleep(ctx, backoff.Delay(tries, 100*time.Millisecond, time.Minute))
	}
	return absence{}
}
