package main

import (
	"encoding/json"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// neighbourName is the node that behaves. The one that floods is nodeName.
	neighbourName = "n2"
	// deadKey is the key whose first message the handler refuses for good.
	deadKey = "valve"
	// floodBatch is how many messages the flooding node commits at once.
	floodBatch = 2000
)

// flood is a way to keep a hub's route busy.
type flood struct {
	// key is that of all the flood's messages, if any.
	key string
	// The handler claims up to claim messages, and takes the time each for one.
	claim int
	each  time.Duration
	// ahead, unless it is zero, is how far the flood may run ahead of the handler.
	ahead int
	// hubFlags are given to the hub.
	hubFlags []string
}

func fairnessRows() []row {
	both := func(measure func(engine string) func(*trial)) []contender {
		return slices.Concat(onEach(ours, measure), onEach(released, measure))
	}
	prompt := []target{
		{"ms to the handler, 99th percentile", value(ours, p99MS), under, 1000},
		{"urgent messages that never came", value(ours, neverCame), atMost, 0},
	}
	promptAndQuick := append(slices.Clip(prompt), target{"the flood's rate against the release", ratio(floodRate, ours, released), atLeast, 0.8})
	columns := []figure{p99MS, medianMS, neverCame, messages, floodRate, unhandled}
	return []row{{
		name: "fair-flood", title: "Urgent messages while another node floods the hub", binary: true, once: true,
		columns: columns, targets: promptAndQuick, contenders: both(flood{claim: 1000}.measure),
	}, {
		name: "fair-steady", title: "The same, once the flood is 200,000 messages ahead and gets no further", binary: true, once: true,
		columns: columns, targets: promptAndQuick, contenders: both(flood{claim: 1000, ahead: 200_000}.measure),
	}, {
		name: "fair-slow-handler", title: "The same, with a handler that takes 1 ms a message", binary: true, once: true,
		columns: columns, targets: promptAndQuick, contenders: both(flood{claim: 50, each: time.Millisecond}.measure),
	}, {
		name: "fair-dead-key", title: "The same, with the flood behind a dead letter and an inbox of 10 MB", binary: true, once: true,
		columns: columns, targets: prompt, contenders: both(flood{key: deadKey, claim: 1000, hubFlags: []string{"--inbox-quota", "10MB"}}.measure),
	}, {
		name: "fair-followers", title: "Claim another node's message behind 50,000 that follow a dead letter", binary: true, once: true,
		columns: []figure{slowestMS, medianMS, followers}, contenders: both(measureFollowers),
		targets: []target{{"ms for the slowest claim", value(ours, slowestMS), under, 1000}},
	}}
}

// rivals are two enrolled nodes that send to one route of their hub.
type rivals struct {
	t                       *trial
	fleet                   *fleet
	hub, flooder, neighbour *daemon
	// committed and handled count the flood's messages.
	committed, handled atomic.Int64

	mu sync.Mutex
	// came has the moment at which the handler got each urgent message, by its payload.
	came map[string]time.Time
}

func startRivals(t *trial, engine string, hubFlags ...string) *rivals {
	config := t.file([]byte("[[route]]\nname = 'default'\nsubject = '>'\n"))
	f := startFleet(t, engine, loopback, append([]string{"--config", config}, hubFlags...)...)
	r := &rivals{t: t, fleet: f, hub: f.hub, came: map[string]time.Time{}}
	r.flooder = launchIn(t, nodeName, "run", engine, "--join", f.join)
	r.neighbour = launchIn(t, neighbourName, "run", engine, "--join", f.enrol(neighbourName))
	return r
}

// measure sends urgent messages on a schedule, so that one that is late does
// not keep the next from being counted. The flood never ends.
func (f flood) measure(engine string) func(*trial) {
	return func(t *trial) {
		const headStart, every, grace = 100_000, 50 * time.Millisecond, 2 * time.Second
		r := startRivals(t, engine, f.hubFlags...)
		go func() {
			for {
				until(func() bool { return f.ahead == 0 || r.committed.Load()-r.handled.Load() < int64(t.count(f.ahead)) })
				r.commitFlood(floodBatch, f.key)
			}
		}()
		go func() {
			for {
				r.handle(r.claim(f.claim), f.each)
			}
		}()
		until(func() bool { return r.reachedHub() >= t.count(max(headStart, f.ahead*3/2)) })

		sent := make([]time.Time, t.count(200))
		before, began := r.handled.Load(), time.Now()
		for i := range sent {
			time.Sleep(time.Until(began.Add(time.Duration(i) * every)))
			sent[i] = time.Now()
			r.neighbour.post("publish/"+alarmSubject+"?lane=urgent", []byte(strconv.Itoa(i)))
		}
		t.figures[floodRate] = float64(r.handled.Load()-before) / time.Since(began).Seconds()
		t.figures[unhandled] = float64(r.committed.Load() - r.handled.Load())

		end := time.Now().Add(grace)
		until(func() bool { return r.alarms() == len(sent) || time.Now().After(end) })
		r.noteDelays(sent)
	}
}

// noteDelays counts a message that has not come with the time that it has waited.
func (r *rivals) noteDelays(sent []time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var ms []float64
	for i, at := range sent {
		came, ok := r.came[strconv.Itoa(i)]
		if !ok {
			came = time.Now()
		}
		ms = append(ms, came.Sub(at).Seconds()*1000)
	}
	found := r.t.figures
	found[p99MS], found[medianMS] = quantile(ms, 0.99), quantile(ms, 0.5)
	found[messages], found[neverCame] = float64(len(sent)), float64(len(sent)-len(r.came))
}

// measureFollowers lets nobody claim while the followers arrive, so that any
// work which the hub puts off falls to the claims that are timed.
func measureFollowers(engine string) func(*trial) {
	return func(t *trial) {
		const claims = 20
		r, n := startRivals(t, engine), t.count(50_000)
		r.commitFlood(1, deadKey)
		r.handle(r.claim(1), 0)
		for left := n; left > 0; left -= floodBatch {
			r.commitFlood(min(left, floodBatch), deadKey)
		}
		r.flooder.flush()
		t.expect("messages that reached the hub", r.reachedHub(), n+1)
		var ms []float64
		for i := range claims {
			r.neighbour.post("publish/"+alarmSubject, []byte(strconv.Itoa(i)))
			r.neighbour.flush()
			if i == 0 {
				time.Sleep(t.lasting(3 * time.Second))
			}
			began := time.Now()
			got := r.claim(1)
			ms = append(ms, time.Since(began).Seconds()*1000)
			r.handle(got, 0)
			t.expect("messages of the other node that were claimed", r.alarms(), i+1)
		}
		t.figures[slowestMS], t.figures[medianMS], t.figures[followers] = slices.Max(ms), quantile(ms, 0.5), float64(n)
	}
}

// reachedHub counts what the hub's stream has taken, also if it was freed since.
func (r *rivals) reachedHub() int {
	info, err := r.fleet.streams.up.Info(r.t.ctx)
	r.t.check(err)
	return int(info.State.LastSeq)
}

// commitFlood commits the flood's next n payloads. It waits while a million
// are not handled, which keeps the node from its quota.
func (r *rivals) commitFlood(n int, key string) {
	const ahead = 1_000_000
	first := int(r.committed.Load())
	until(func() bool { return first-int(r.handled.Load()) < ahead })
	var tx transaction
	for i := range n {
		tx.Publish = append(tx.Publish, outgoing{Subject: subject, Key: key, Data: string(r.t.payloads.at(first + i))})
	}
	r.flooder.commit(tx)
	r.committed.Add(int64(n))
}

type leased struct{ Subject, Key, Data, Lease string }

func (r *rivals) claim(most int) []leased {
	var claimed struct{ Messages []leased }
	r.t.check(json.Unmarshal(r.hub.post("inbox/default/claim?wait=1m&lease=5m&max="+strconv.Itoa(most), nil), &claimed))
	return claimed.Messages
}

// handle takes the messages one by one, and ends their leases in one commit. It
// fails the trial unless the flood comes in order, and each message once.
func (r *rivals) handle(claimed []leased, each time.Duration) {
	var tx transaction
	began := time.Now()
	for i, m := range claimed {
		switch {
		case m.Subject == neighbourName+"."+alarmSubject:
			r.noteAlarm(m.Data)
		case m.Subject != nodeName+"."+subject:
			r.t.Fatalf("a message has the subject %q", m.Subject)
		case m.Key == deadKey:
			r.t.expectPayload(0, []byte(m.Data))
			r.refuse(m.Lease)
			continue
		default:
			r.t.expectPayload(int(r.handled.Add(1))-1, []byte(m.Data))
		}
		tx.Done = append(tx.Done, m.Lease)
		time.Sleep(time.Until(began.Add(time.Duration(i+1) * each)))
	}
	if len(tx.Done) > 0 {
		r.hub.commit(tx)
	}
}

func (r *rivals) refuse(lease string) {
	body, err := json.Marshal(struct {
		Lease     string `json:"lease"`
		Error     string `json:"error"`
		Permanent bool   `json:"permanent"`
	}{lease, "the valve is unknown", true})
	r.t.check(err)
	r.hub.post("inbox/default/fail", body)
}

func (r *rivals) noteAlarm(payload string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, twice := r.came[payload]; twice {
		r.t.Fatalf("urgent message %s came twice", payload)
	}
	r.came[payload] = time.Now()
}

func (r *rivals) alarms() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.came)
}
