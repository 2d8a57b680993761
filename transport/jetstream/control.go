package jetstream

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/edgepost/edgepost/internal/streamctl"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream/internal/jsapi"
)

const (
	// holesNotice is a limit on the messages of one subject that none reaches.
	// A stream with any such limit may remove messages out of order, so a link
	// of any release takes a missing anchor in it for removed.
	holesNotice = 1 << 52
	// deleters is how many requests to delete a message are under way at once.
	deleters = 32
)

// control is a session's [streamctl.Control].
type control struct{ s *session }

var _ streamctl.Provider = (*session)(nil)

func (s *session) Control() streamctl.Control { return control{s} }

// ownStreams names the streams that the link creates if they are missing.
func (s *session) ownStreams() (names []string) {
	for _, cfg := range s.opts.Streams {
		names = append(names, cfg.Name)
	}
	if s.opts.Provide != nil {
		names = append(names, streamctl.CatchAll)
	}
	return names
}

func (c control) List(ctx context.Context) (all []streamctl.Info, err error) {
	for _, name := range c.s.ownStreams() {
		switch info, err := c.Describe(ctx, name); {
		case err == nil:
			all = append(all, info)
		case jsapi.Code(err) != jsapi.CodeNoStream:
			return nil, err
		}
	}
	return all, nil
}

func (c control) Describe(ctx context.Context, stream string) (streamctl.Info, error) {
	info, _, err := c.describe(ctx, stream, "")
	return info, err
}

func (c control) Count(ctx context.Context, stream string) (streamctl.Info, map[string]uint64, error) {
	return c.describe(ctx, stream, ">")
}

// describe counts the messages on each subject that matches counted, if that is not empty.
func (c control) describe(ctx context.Context, stream, counted string) (streamctl.Info, map[string]uint64, error) {
	var got natsjs.StreamInfo
	if err := c.s.api.Call(ctx, "STREAM.INFO."+stream, map[string]string{"subjects_filter": counted}, &got); err != nil {
		return streamctl.Info{}, nil, fmt.Errorf("stream %s: %w", stream, err)
	}
	cfg, state := got.Config, got.State
	return streamctl.Info{
		Name: cfg.Name, Subjects: cfg.Subjects, Created: got.Created, Managed: cfg.Description == streamctl.Mark,
		Fills: cfg.Retention == natsjs.LimitsPolicy && cfg.Discard == natsjs.DiscardNew, AnnouncesHoles: cfg.MaxMsgsPerSubject > 0,
		Bytes: int64(state.Bytes), Limit: max(cfg.MaxBytes, 0), MaxMessage: int64(c.s.conn.MaxPayload()),
		Messages: state.Msgs, First: max(state.FirstSeq, 1), Last: state.LastSeq, Holes: uint64(state.NumDeleted),
		Distinct: state.NumSubjects, Window: cfg.Duplicates,
	}, state.Subjects, nil
}

func (c control) Next(ctx context.Context, stream, filter string, from uint64) (streamctl.Message, error) {
	return c.get(ctx, stream, jsapi.GetRequest{Seq: max(from, 1), NextOn: cmp.Or(filter, ">"), HeadersOnly: true})
}

func (c control) Last(ctx context.Context, stream, filter string) (streamctl.Message, error) {
	return c.get(ctx, stream, jsapi.GetRequest{LastOn: cmp.Or(filter, ">"), HeadersOnly: true})
}

func (c control) get(ctx context.Context, stream string, request jsapi.GetRequest) (streamctl.Message, error) {
	m, err := c.s.anchors.getter.get(ctx, stream, request)
	return streamctl.Message{Seq: m.Seq, Subject: m.Subject, Time: m.Time}, err
}

// storedSize takes a message that came with its headers only.
func storedSize(m transport.Message) int64 {
	text := m.Headers[sizeHeader]
	data, _ := strconv.Atoi(text) // The server sets it on each message.
	return streamctl.SizeOf(len(m.Subject), data+measure(m).payload-len(sizeHeader+": \r\n")-len(text))
}

var errScanned = errors.New("the scan is complete")

// Scan is a read of headers that does not wait for new messages.
func (c control) Scan(ctx context.Context, stream, filter string, from uint64, visit func(streamctl.Message) bool) error {
	s := c.s
	info, err := s.streams.Fetch(ctx, stream)
	if err != nil {
		return err
	}
	// If the last messages are removed during the read, it would wait for new ones.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(s.opts.StallTimeout, cancel)
	defer silence.Stop()

	consumers := &consumers{api: s.api, leaf: s.leaf, stream: info, filter: filter, headersOnly: true}
	r := s.newRead(transport.Query{Filter: filter, StartSeq: from}, consumers)
	err = r.run(ctx, func(b transport.Batch) error {
		silence.Reset(s.opts.StallTimeout)
		for _, m := range b.Messages {
			if !visit(streamctl.Message{Seq: m.Seq, Subject: m.Subject, Time: m.Time, Size: storedSize(m.Message)}) {
				return errScanned
			}
			from = m.Seq + 1
		}
		// The consumer's own count of what is left can be wrong, as on server 2.9 after deletions.
		next, err := c.Next(ctx, stream, filter, from)
		if err == nil && next.Seq == 0 {
			return errScanned
		}
		return err
	})
	if errors.Is(err, errScanned) {
		return nil
	}
	return err
}

func (c control) Purge(ctx context.Context, stream, filter string, before uint64) (uint64, error) {
	if before <= 1 {
		return 0, nil // The server would take zero for all, and older ones also take one for that.
	}
	if filter != "" {
		info, err := c.s.streams.Fetch(ctx, stream)
		if err != nil {
			return 0, err
		}
		// Server 2.9, which tells no time, would move consumers past the other subjects' messages.
		if info.Now.IsZero() {
			return c.deleteOn(ctx, stream, filter, before)
		}
	}
	request := struct {
		Filter string `json:"filter,omitempty"`
		Before uint64 `json:"seq"`
	}{filter, before}
	var answer struct{ Purged uint64 }
	if err := c.s.api.Call(ctx, "STREAM.PURGE."+stream, request, &answer); err != nil {
		return 0, fmt.Errorf("remove the messages before %d: %w", before, err)
	}
	return answer.Purged, nil
}

// deleteOn is Purge, one message at a time.
func (c control) deleteOn(ctx context.Context, stream, filter string, before uint64) (uint64, error) {
	var seqs []uint64
	err := c.Scan(ctx, stream, filter, 1, func(m streamctl.Message) bool {
		if m.Seq < before {
			seqs = append(seqs, m.Seq)
		}
		return m.Seq < before
	})
	if err != nil {
		return 0, err
	}
	return uint64(len(seqs)), c.Delete(ctx, stream, seqs)
}

func (c control) Delete(ctx context.Context, stream string, seqs []uint64) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(deleters)
	for _, seq := range seqs {
		g.Go(func() error { return c.delete(ctx, stream, seq) })
	}
	return g.Wait()
}

func (c control) delete(ctx context.Context, stream string, seq uint64) error {
	request := struct {
		Seq     uint64 `json:"seq"`
		NoErase bool   `json:"no_erase"`
	}{seq, true}
	err := c.s.api.Call(ctx, "STREAM.MSG.DELETE."+stream, request, nil)
	if err == nil {
		return nil
	}
	// The server has several errors for a message that is gone.
	if next, getErr := c.Next(ctx, stream, "", seq); getErr == nil && next.Seq != seq {
		return nil
	}
	return fmt.Errorf("remove message %d: %w", seq, err)
}

func (c control) Resize(ctx context.Context, stream string, limit int64) error {
	return c.update(ctx, stream, "max_bytes", func(int64) int64 { return limit })
}

func (c control) SetWindow(ctx context.Context, stream string, window time.Duration) error {
	return c.update(ctx, stream, "duplicate_window", func(int64) int64 { return int64(window) })
}

func (c control) AnnounceHoles(ctx context.Context, stream string, announce bool) error {
	return c.update(ctx, stream, "max_msgs_per_subject", func(limit int64) int64 {
		switch {
		case announce && limit <= 0:
			return holesNotice
		case !announce && limit == holesNotice:
			return -1
		}
		return limit // An operator's own limit stays.
	})
}

// update changes one number in a stream's config. The rest goes back as it
// came, since the server resets every setting that it is not given.
func (c control) update(ctx context.Context, stream, setting string, change func(int64) int64) error {
	var info struct{ Config map[string]json.RawMessage }
	if err := c.s.api.Call(ctx, "STREAM.INFO."+stream, nil, &info); err != nil {
		return fmt.Errorf("read %s: %w", setting, err)
	}
	old, err := strconv.ParseInt(string(info.Config[setting]), 10, 64)
	if err != nil {
		return fmt.Errorf("read %s: %w", setting, err)
	}
	value := change(old)
	if value == old {
		return nil
	}
	info.Config[setting] = strconv.AppendInt(nil, value, 10)
	defer c.s.streams.Forget(stream)
	if err := c.s.api.Call(ctx, "STREAM.UPDATE."+stream, info.Config, nil); err != nil {
		return fmt.Errorf("set %s: %w", setting, err)
	}
	return nil
}
