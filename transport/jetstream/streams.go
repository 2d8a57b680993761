package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/transport"
)

// streamInfo is what the broker said of a stream at one moment.
type streamInfo struct {
	Config struct {
		Name           string
		Subjects       []string
		Retention      string
		Replicas       int   `json:"num_replicas"`
		MaxMsgSize     int64 `json:"max_msg_size"`
		MaxBytes       int64 `json:"max_bytes"`
		PerSubject     int64 `json:"max_msgs_per_subject"`
		NoAck          bool  `json:"no_ack"`
		Rollup         bool  `json:"allow_rollup_hdrs"`
		Direct         bool  `json:"allow_direct"`
		Batched        bool  `json:"allow_batched"`
		ConsumerLimits struct {
			Inactive time.Duration `json:"inactive_threshold"`
		} `json:"consumer_limits"`
	}
	State struct {
		FirstSeq  uint64            `json:"first_seq"`
		FirstTime time.Time         `json:"first_ts"`
		LastSeq   uint64            `json:"last_seq"`
		LastTime  time.Time         `json:"last_ts"`
		Subjects  map[string]uint64 // counts, only of those that were asked for
	}
	Cluster struct{ Name, Leader string }
	Created time.Time
	Now     time.Time `json:"ts"` // zero before server 2.10

	fetched time.Time
}

// The retention policies.
const (
	byLimits    = "limits"
	byInterest  = "interest"
	asWorkQueue = "workqueue"
)

// createdAt reports whether this is the stream that was created then. Each
// replica of a stream may have a time of its own.
func (i *streamInfo) createdAt(t time.Time) bool {
	const replicaSkew = 2 * time.Second
	return i.Created.Equal(t) || i.Config.Replicas > 1 && i.Created.Sub(t).Abs() < replicaSkew
}

// takesSize reports whether a payload is within max_msg_size.
func (i *streamInfo) takesSize(payload int) bool {
	return i.Config.MaxMsgSize <= 0 || int64(payload) <= i.Config.MaxMsgSize
}

// Stream returns the stream that stores subj.
func (s *session) Stream(ctx context.Context, subj string) (transport.Stream, error) {
	info, err := s.find(ctx, subj)
	if err != nil {
		return transport.Stream{}, err
	}
	stream := transport.Stream{Name: info.Config.Name, Created: info.Created, Synced: s.opts.Synced}
	if !info.Config.Batched {
		stream.Slow = "stream " + stream.Name + " takes one message per round trip: set allow_batched (AllowBatchPublish) on it, which needs nats-server 2.14 or later"
	}
	return stream, nil
}

// info asks about a stream, and remembers the answer.
func (s *session) info(ctx context.Context, name string) (*streamInfo, error) {
	return s.learn(ctx, "STREAM.INFO.", name, nil)
}

func (s *session) learn(ctx context.Context, op, name string, request any) (*streamInfo, error) {
	info := &streamInfo{}
	err := s.api(ctx, op+name, request, info)
	if err == nil && info.Config.Replicas > 1 && info.Cluster.Leader == "" {
		// Then any replica answers, and one that lags would look rolled back.
		err = errors.New("it has no leader")
	}
	if err == nil {
		// The server tells an account's own max_payload only after the handshake.
		err = s.write(ctx, func() error {
			s.maxPayload.Store(s.nc.MaxPayload())
			return nil
		})
	}
	if err != nil {
		s.forget(name)
		return nil, fmt.Errorf("stream %s: %w", name, err)
	}
	info.fetched = time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams[name] = info
	return info, nil
}

// known is info, but content with what is remembered.
func (s *session) known(ctx context.Context, name string) (*streamInfo, error) {
	s.mu.Lock()
	info := s.streams[name]
	s.mu.Unlock()
	if info != nil {
		return info, nil
	}
	return s.info(ctx, name)
}

func (s *session) forget(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.streams, name)
}

// find returns the one stream that stores what filter selects.
func (s *session) find(ctx context.Context, filter string) (*streamInfo, error) {
	if err := s.ended(ctx); err != nil {
		return nil, err
	}
	if info := s.covering(filter); info != nil {
		return info, nil
	}
	if err := subject.CheckFilter(filter); err != nil {
		return nil, invalid(fmt.Errorf("subject %w", err))
	}
	names, trouble := s.findConfigured(ctx, filter)
	if len(names) == 0 {
		var listed struct{ Streams []string }
		err := s.api(ctx, "STREAM.NAMES", map[string]string{"subject": filter}, &listed)
		if err = cmp.Or(s.ended(ctx), err); err != nil {
			return nil, fmt.Errorf("find the stream for %q: %w", filter, cmp.Or(s.ended(ctx), trouble, err))
		}
		names = listed.Streams
	}
	switch {
	case len(names) == 1:
		return s.known(ctx, names[0])
	case len(names) > 1:
		return nil, fmt.Errorf("filter %q spans the streams %s: narrow it to one", filter, strings.Join(names, ", "))
	case trouble != nil:
		return nil, fmt.Errorf("no stream stores %q: %w", filter, trouble)
	case s.opts.Provide == nil:
		return nil, fmt.Errorf("no stream stores %q: create one, or check the subject", filter)
	}
	providing, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	name, err := s.opts.Provide(providing, filter)
	if err != nil {
		return nil, fmt.Errorf("provide a stream for %q: %w", filter, err)
	}
	return s.info(ctx, name)
}

func (s *session) covering(filter string) *streamInfo {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, info := range s.streams {
		if subject.MatchAny(info.Config.Subjects, filter) {
			return info
		}
	}
	return nil
}

// findConfigured names the streams of the options that store a part of
// filter, and says what was wrong with the first that might have.
func (s *session) findConfigured(ctx context.Context, filter string) (names []string, trouble error) {
	for _, cfg := range s.opts.Streams {
		// A stream that exists may have other subjects than its config.
		info, err := s.ensure(ctx, cfg, resizeSafely)
		switch {
		case err != nil && (len(cfg.Subjects) == 0 || overlapsAny(cfg.Subjects, filter)):
			trouble = cmp.Or(trouble, err)
		case err != nil:
		case subject.MatchAny(info.Config.Subjects, filter):
			return []string{cfg.Name}, nil
		case overlapsAny(info.Config.Subjects, filter):
			names = append(names, cfg.Name)
		}
	}
	return names, trouble
}

// createConfigured does not wait for a stream to be used, since other
// clients may depend on it. A failure shows again when it is.
func (s *session) createConfigured() {
	for _, cfg := range s.opts.Streams {
		if onlyNamed(cfg) {
			continue
		}
		_, err := s.ensure(s.ctx, cfg, resizeSafely)
		failed := err != nil && s.ctx.Err() == nil
		if failed && !s.link.unready[cfg.Name] {
			s.opts.Logger.Warn("stream is not ready", "error", err)
		}
		if failed || err == nil {
			s.link.unready[cfg.Name] = failed
		}
	}
}

func onlyNamed(cfg StreamConfig) bool { return reflect.DeepEqual(cfg, StreamConfig{Name: cfg.Name}) }

// takeTurn waits for the callers that are looking a stream up already, so that
// they share one answer and none acts on an outdated one. A turn runs out, since
// a cluster that has no leader leaves a request unanswered.
func (s *session) takeTurn(ctx context.Context, stream string) (end func(), err error) {
	const longest = 5 * time.Second
	for s.ended(ctx) == nil {
		s.mu.Lock()
		ahead := s.turns[stream]
		if ahead == nil || ahead.Err() != nil {
			s.turns[stream], end = context.WithTimeout(s.ctx, longest)
			s.mu.Unlock()
			return end, nil
		}
		s.mu.Unlock()
		select {
		case <-ahead.Done():
		case <-ctx.Done():
		}
	}
	return nil, fmt.Errorf("stream %s: %w", stream, s.ended(ctx))
}

// ensure looks a stream up, and creates it if it is missing.
func (s *session) ensure(ctx context.Context, cfg StreamConfig, resize resizer) (*streamInfo, error) {
	end, err := s.takeTurn(ctx, cfg.Name)
	if err != nil {
		return nil, err
	}
	defer end()
	info, err := s.known(ctx, cfg.Name)
	if code(err) != codeNoStream || onlyNamed(cfg) {
		return info, err
	}
	info, err = s.createStream(ctx, cfg, resize)
	switch {
	case code(err) == codeStreamExists:
		return s.info(ctx, cfg.Name)
	case err != nil:
		return nil, fmt.Errorf("create the missing %w", err)
	}
	return info, nil
}

func overlapsAny(filters []string, filter string) bool {
	return slices.ContainsFunc(filters, func(f string) bool { return overlaps(f, filter) })
}

// overlaps reports whether some subject matches both filters.
func overlaps(a, b string) bool {
	for {
		x, restA, moreA := strings.Cut(a, ".")
		y, restB, moreB := strings.Cut(b, ".")
		switch {
		case x == ">" || y == ">":
			return true
		case x != y && x != "*" && y != "*":
			return false
		case !moreA || !moreB:
			return moreA == moreB
		}
		a, b = restA, restB
	}
}
