package settings

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/outbox"
)

// Outbox returns the outbox's settings.
func (s *Settings) Outbox() outbox.Config {
	// Here zero means none, where the outbox takes it for its default.
	const none = -1
	c := outbox.Config{
		Allow: s.Allow, MaxMessageSize: int64(s.MaxMessageSize), Quota: int64(s.Quota),
		SyncWait:   cmp.Or(time.Duration(s.SyncWait), none),
		HistoryAge: cmp.Or(time.Duration(s.HistoryAge), none), HistorySize: cmp.Or(int64(s.HistorySize), none),
		Rate: int64(s.Rate), Budget: int64(s.Budget), BudgetPeriod: outbox.Period(s.BudgetPeriod),
		Linger: time.Duration(s.Linger),
	}
	for _, l := range s.Lanes {
		c.Lanes = append(c.Lanes, outbox.Lane{
			Name: l.Name, Subjects: l.Subjects, Urgent: l.Urgent, Share: l.Share,
			DropOldest: l.DropOldest, Quota: int64(l.Quota), WaitOnRejected: l.WaitOnRejected, Local: l.Local,
		})
	}
	return c
}

// Inbox returns the route as an inbox takes it.
func (r Route) Inbox() inbox.Route {
	route := inbox.Route{
		Name: r.Name, Subject: r.Subject, Local: r.Local, Direct: r.Desired, StartNew: r.Start == "new",
		Global: r.Global, Ordered: r.Ordered, MaxAttempts: r.MaxAttempts,
		Backoff: time.Duration(r.Backoff), MaxBackoff: time.Duration(r.MaxBackoff), Timeout: time.Duration(r.Timeout),
		Concurrency: r.Concurrency, DeadLetterSubject: r.DeadLetterSubject, MaxBacklog: r.MaxBacklog,
		Retention: time.Duration(r.Retention), KeyRetention: time.Duration(r.KeyRetention),
	}
	switch r.Versions {
	case "newest":
		route.Versions = inbox.NewestWins
	case "strict":
		route.Versions = inbox.Strict
	}
	if r.EventHeader != "" {
		route.EventID = inbox.Header(r.EventHeader)
	} else if r.EventField != "" {
		route.EventID = inbox.JSONField(r.EventField)
	}
	if r.KeyField != "" {
		route.KeyVersion = inbox.JSONKeyVersion(r.KeyField, r.VersionField)
	}
	return route
}

// checkLastLane returns what is wrong with the lane that was read last, and
// the key that is at fault.
func (s *Settings) checkLastLane() (key string, err error) {
	last := len(s.Lanes) - 1
	switch l := s.Lanes[last]; {
	case l.Name == "":
		return "", errors.New("it needs a name")
	case slices.ContainsFunc(s.Lanes[:last], func(e Lane) bool { return e.Name == l.Name }):
		return "name", fmt.Errorf("there is a lane %q already", l.Name)
	case l.Local && l.DropOldest:
		return "drop-oldest", errors.New("a local lane holds no message that it could drop: give the messages a ttl")
	}
	return "", nil
}

// checkLastRoute is checkLastLane for a route.
func (s *Settings) checkLastRoute() (key string, err error) {
	last := len(s.Routes) - 1
	if r := &s.Routes[last]; r.Desired {
		r.Subject = cmp.Or(r.Subject, ">")
	}
	switch r := s.Routes[last]; {
	case r.Name == "":
		return "", errors.New("it needs a name")
	case r.Subject == "":
		return "", errors.New(`it needs a subject; ">" takes everything`)
	case slices.ContainsFunc(s.Routes[:last], func(e Route) bool { return e.Name == r.Name }):
		return "name", fmt.Errorf("there is a route %q already", r.Name)
	case r.Desired:
		return r.checkDesired()
	case r.EventHeader != "" && r.EventField != "":
		return "event-field", errors.New("event-header is set too: choose one")
	case r.VersionField != "" && r.KeyField == "":
		return "version-field", errors.New("it needs key-field too")
	case r.KeyField != "" && r.VersionField == "" && (r.Versions == "newest" || r.Versions == "strict"):
		return "versions", errors.New("with key-field it needs version-field too")
	case r.Ordered && r.Versions == "strict":
		return "ordered", errors.New("with strict versions, an early version would hold back the one that it waits for: choose one")
	}
	return "", nil
}

// checkLastSource is checkLastLane for a source.
func (s *Settings) checkLastSource() (key string, err error) {
	last := len(s.Sources) - 1
	switch source := s.Sources[last]; {
	case source.Name == "":
		return "", errors.New("it needs a name")
	case source.Origins["from"] == "":
		return "", errors.New("it needs from, which says what to read")
	case source.Subject == "":
		return "", errors.New("it needs a subject for its messages")
	case slices.ContainsFunc(s.Sources[:last], func(e Source) bool { return e.Name == source.Name }):
		return "name", fmt.Errorf("there is a source %q already", source.Name)
	case source.Cert != "" && source.Key == "":
		return "cert", errors.New("it needs key too")
	case source.Key != "" && source.Cert == "":
		return "key", errors.New("it needs cert too, since it names a certificate's private key")
	}
	return "", nil
}
