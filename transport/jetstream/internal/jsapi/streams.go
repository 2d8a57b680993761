package jsapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/clock"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/store"
)

// StreamInfo is what the broker said of a stream at one moment.
type StreamInfo struct {
	Config struct {
		Name           string
		Description    string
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
		Holes     uint64            `json:"num_deleted"`
		Subjects  map[string]uint64 // counts, only of those that were asked for
	}
	Cluster struct{ Name, Leader string }
	Created time.Time
	Now     time.Time `json:"ts"` // zero before server 2.10

	fetched time.Time
}

// The retention policies.
const (
	ByLimits    = "limits"
	ByInterest  = "interest"
	AsWorkQueue = "workqueue"
)

// CreatedAt reports whether this is the stream that was created then. Each
// replica of a stream may have a time of its own.
func (i *StreamInfo) CreatedAt(t time.Time) bool {
	const replicaSkew = 2 * time.Second
	return i.Created.Equal(t) || i.Config.Replicas > 1 && i.Created.Sub(t).Abs() < replicaSkew
}

// TakesSize reports whether a payload is within max_msg_size.
func (i *StreamInfo) TakesSize(payload int) bool {
	return i.Config.MaxMsgSize <= 0 || int64(payload) <= i.Config.MaxMsgSize
}

// Streams finds and creates streams, and caches their info for one connection.
// A caller whose use of a stream has failed calls Forget.
type Streams struct {
	api        *Client
	configured []natsjs.StreamConfig
	provide    func(ctx context.Context, subject string) (stream string, err error) // may be nil
	lookAhead  sync.Once
	machine    clock.Machine
	told       atomic.Pointer[clock.Reading] // the broker's time, from the latest info

	mu      sync.Mutex
	infos   map[string]*StreamInfo     // by name; an info is replaced, and never changed
	lookups map[string]context.Context // by name: ends when the latest lookup does
}

// NewStreams takes the link's options Streams and Provide.
func NewStreams(api *Client, configured []natsjs.StreamConfig, provide func(context.Context, string) (string, error)) *Streams {
	return &Streams{api: api, configured: configured, provide: provide, infos: map[string]*StreamInfo{}, lookups: map[string]context.Context{}}
}

// Fetch asks the broker about a stream, and caches the answer.
func (s *Streams) Fetch(ctx context.Context, name string) (*StreamInfo, error) {
	return s.call(ctx, "STREAM.INFO.", name, nil)
}

// FetchSubjects is Fetch, with the count of each stored subject that filter matches.
func (s *Streams) FetchSubjects(ctx context.Context, name, filter string) (*StreamInfo, error) {
	return s.call(ctx, "STREAM.INFO.", name, map[string]string{"subjects_filter": filter})
}

// call makes a request whose answer is the stream's info.
func (s *Streams) call(ctx context.Context, op, name string, request any) (*StreamInfo, error) {
	info := &StreamInfo{}
	asked := s.machine.Now()
	err := s.api.Call(ctx, op+name, request, info)
	if err == nil && !info.Now.IsZero() {
		s.told.Store(new(clock.Between(asked, s.machine.Now(), info.Now)))
	}
	if err == nil && info.Config.Replicas > 1 && info.Cluster.Leader == "" {
		// Then any replica answers, and one that lags would look rolled back.
		err = errors.New("it has no leader")
	}
	if err == nil {
		err = s.api.Conn.RefreshMaxPayload(ctx)
	}
	if err != nil {
		s.Forget(name)
		return nil, fmt.Errorf("stream %s: %w", name, err)
	}
	info.fetched = time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.infos[name] = info
	return info, nil
}

// BrokerTime returns what the latest info said of the time, or zero.
func (s *Streams) BrokerTime() clock.Reading {
	if r := s.told.Load(); r != nil {
		return *r
	}
	return clock.Reading{}
}

// Cached is Fetch, unless the cache has the stream.
func (s *Streams) Cached(ctx context.Context, name string) (*StreamInfo, error) {
	s.mu.Lock()
	info := s.infos[name]
	s.mu.Unlock()
	if info != nil {
		return info, nil
	}
	return s.Fetch(ctx, name)
}

// Forget drops a stream from the cache.
func (s *Streams) Forget(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.infos, name)
}

// Find returns the one stream that stores what filter selects.
func (s *Streams) Find(ctx context.Context, filter string) (*StreamInfo, error) {
	if err := s.api.Conn.Err(ctx); err != nil {
		return nil, err
	}
	if info := s.covering(filter); info != nil {
		return info, nil
	}
	if err := subject.CheckFilter(filter); err != nil {
		return nil, fmt.Errorf("%w link: subject %w", store.ErrInvalid, err)
	}
	names, trouble := s.findConfigured(ctx, filter)
	if len(names) == 0 {
		var listed struct{ Streams []string }
		err := s.api.Call(ctx, "STREAM.NAMES", map[string]string{"subject": filter}, &listed)
		if err = cmp.Or(s.api.Conn.Err(ctx), err); err != nil {
			return nil, fmt.Errorf("find the stream for %q: %w", filter, cmp.Or(s.api.Conn.Err(ctx), trouble, err))
		}
		names = listed.Streams
	}
	switch {
	case len(names) == 1:
		return s.Cached(ctx, names[0])
	case len(names) > 1:
		return nil, fmt.Errorf("filter %q spans the streams %s: narrow it to one", filter, strings.Join(names, ", "))
	case trouble != nil:
		return nil, fmt.Errorf("no stream stores %q: %w", filter, trouble)
	case s.provide == nil:
		return nil, fmt.Errorf("no stream stores %q: create one, or check the subject", filter)
	}
	providing, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.api.Conn.Ctx, cancel)()
	name, err := s.provide(providing, filter)
	if err != nil {
		return nil, fmt.Errorf("provide a stream for %q: %w", filter, err)
	}
	return s.Fetch(ctx, name)
}

// FindFresh is Find, with the stream's state as it is now.
func (s *Streams) FindFresh(ctx context.Context, filter string) (*StreamInfo, error) {
	began := time.Now()
	info, err := s.Find(ctx, filter)
	if err != nil || info.fetched.After(began) {
		return info, err
	}
	if info, err = s.Fetch(ctx, info.Config.Name); Code(err) == CodeNoStream {
		return s.Find(ctx, filter)
	}
	return info, err
}

func (s *Streams) covering(filter string) *StreamInfo {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, info := range s.infos {
		if subject.MatchAny(info.Config.Subjects, filter) {
			return info
		}
	}
	return nil
}

// findConfigured names the configured streams that store a part of filter.
// trouble is the first failure to look up a stream that might store some of it.
func (s *Streams) findConfigured(ctx context.Context, filter string) (names []string, trouble error) {
	// All that are only looked up share a round trip. A failure shows again below.
	s.lookAhead.Do(func() {
		for i, cfg := range s.configured {
			if i > 0 && OnlyNamed(cfg) {
				go func() { _, _ = s.Ensure(s.api.Conn.Ctx, cfg, ResizeSafely) }()
			}
		}
	})
	for _, cfg := range s.configured {
		// A stream that exists may have other subjects than its config.
		info, err := s.Ensure(ctx, cfg, ResizeSafely)
		switch {
		case err != nil && (len(cfg.Subjects) == 0 || subject.Overlaps(cfg.Subjects, filter)):
			trouble = cmp.Or(trouble, err)
		case err != nil:
		case subject.MatchAny(info.Config.Subjects, filter):
			return []string{cfg.Name}, nil
		case subject.Overlaps(info.Config.Subjects, filter):
			names = append(names, cfg.Name)
		}
	}
	return names, trouble
}

// OnlyNamed reports whether cfg stands for a stream to look up, and not to create.
func OnlyNamed(cfg natsjs.StreamConfig) bool {
	return reflect.DeepEqual(cfg, natsjs.StreamConfig{Name: cfg.Name})
}

// lockLookup waits for the callers that are looking a stream up already, so that
// they share one answer and none acts on an outdated one. The lock expires, since
// a cluster that has no leader leaves a request unanswered.
func (s *Streams) lockLookup(ctx context.Context, stream string) (unlock func(), err error) {
	const longest = 5 * time.Second
	for s.api.Conn.Err(ctx) == nil {
		s.mu.Lock()
		ahead := s.lookups[stream]
		if ahead == nil || ahead.Err() != nil {
			s.lookups[stream], unlock = context.WithTimeout(s.api.Conn.Ctx, longest)
			s.mu.Unlock()
			return unlock, nil
		}
		s.mu.Unlock()
		select {
		case <-ahead.Done():
		case <-ctx.Done():
		}
	}
	return nil, fmt.Errorf("stream %s: %w", stream, s.api.Conn.Err(ctx))
}

// Ensure looks a stream up, and creates it if it is missing.
func (s *Streams) Ensure(ctx context.Context, cfg natsjs.StreamConfig, resize Resizer) (*StreamInfo, error) {
	unlock, err := s.lockLookup(ctx, cfg.Name)
	if err != nil {
		return nil, err
	}
	defer unlock()
	info, err := s.Cached(ctx, cfg.Name)
	if Code(err) != CodeNoStream || OnlyNamed(cfg) {
		return info, err
	}
	info, err = s.create(ctx, cfg, resize)
	switch {
	case Code(err) == CodeStreamExists:
		return s.Fetch(ctx, cfg.Name)
	case err != nil:
		return nil, fmt.Errorf("create the missing %w", err)
	}
	return info, nil
}

// create asks for cfg, and then for less where the server or the account
// refuses a setting that the link can do without.
func (s *Streams) create(ctx context.Context, cfg natsjs.StreamConfig, resize Resizer) (*StreamInfo, error) {
	const mostTries = 8
	asked := cfg.MaxBytes
	for tries := 1; ; tries++ {
		info, err := s.call(ctx, "STREAM.CREATE.", cfg.Name, cfg)
		if err == nil && cfg.MaxBytes != asked {
			s.api.Conn.Shared.Logger.Warn("a stream was made with a size that fits the account's limits", "stream", cfg.Name, "max_bytes", cfg.MaxBytes)
		}
		if Code(err) == 0 || tries == mostTries {
			return info, err
		}
		if err := relax(ctx, s.api, &cfg, err, resize); err != nil {
			return nil, err
		}
	}
}
