package jetstream

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// usualSize limits a stream where the account wants a limit and suggests none.
const usualSize = 1 << 30

// resizer gives cfg a size of at most so many bytes, and reports whether it may.
type resizer func(cfg *StreamConfig, most int64) bool

// resizeSafely never makes a stream drop messages that it would have kept.
func resizeSafely(cfg *StreamConfig, most int64) bool {
	if cfg.Discard == natsjs.DiscardOld && (cfg.MaxBytes > 0 || cfg.MaxMsgs > 0) {
		return false
	}
	cfg.MaxBytes, cfg.Discard = most, natsjs.DiscardNew
	return true
}

// createStream asks for cfg, and then for less where the server or the account
// refuses a setting that the link can do without.
func (s *session) createStream(ctx context.Context, cfg StreamConfig, resize resizer) (*streamInfo, error) {
	const mostTries = 8
	asked := cfg.MaxBytes
	for tries := 1; ; tries++ {
		info, err := s.learn(ctx, "STREAM.CREATE.", cfg.Name, cfg)
		switch c := code(err); {
		case err == nil && cfg.MaxBytes != asked:
			s.opts.Logger.Warn("a stream was made with a size that fits the account's limits", "stream", cfg.Name, "max_bytes", cfg.MaxBytes)
			return info, nil
		case c == 0 || tries == mostTries:
			return info, err
		case cfg.AllowBatchPublish && (c == codeUnknownField || c == codeBadRequest):
			cfg.AllowBatchPublish = false
		case cfg.MaxConsumers > 0 && c == codeMaxConsumers:
			cfg.MaxConsumers = -1 // then the account's limit holds
		case cfg.Duplicates > 0 && c == codeBadStream && strings.Contains(err.Error(), "larger then server limit"):
			cfg.Duplicates = 0 // the server then picks a window that it allows
		case c == codeMaxStreams:
			return nil, fmt.Errorf("%w: raise the account's max_streams, or delete a stream", err)
		case c == codeNoTier:
			return nil, fmt.Errorf("%w: %s", err, s.describeTiers(ctx, cfg))
		case c == codeSizeRequired, c == codeStreamTooLarge, c == codeNoStorage, c == codeNoMemory:
			if advice := s.fitSize(ctx, &cfg, c, resize); advice != "" {
				return nil, fmt.Errorf("%w: %s", err, advice)
			}
		default:
			return nil, err
		}
	}
}

// fitSize changes the size of cfg, which was refused with that code. If it
// cannot, it says which limit is in the way.
func (s *session) fitSize(ctx context.Context, cfg *StreamConfig, refusal int, resize resizer) (advice string) {
	var account accountInfo
	if err := s.api(ctx, "INFO", nil, &account); err != nil {
		return fmt.Sprintf("give it a size within the account's max_bytes_required, store_max_stream_bytes and max_file, which cannot be read: %v", err)
	}
	room := account.roomFor(cfg)
	most := room.perStream
	if room.free >= 0 && (most == 0 || room.free/3 < most) {
		most = room.free / 3 // the streams that are still to come need their part
	} else if most == 0 && refusal == codeSizeRequired {
		most = usualSize
	}
	// Older servers do not tell what is reserved, so the same size may come out again.
	if cfg.MaxBytes > 0 && room.free >= 0 && most >= cfg.MaxBytes {
		most = cfg.MaxBytes / 2
	}
	const least = 64 << 10
	if smaller := cfg.MaxBytes <= 0 || most < cfg.MaxBytes; smaller && most >= least && resize(cfg, most) {
		return ""
	}
	switch {
	case refusal == codeStreamTooLarge:
		return fmt.Sprintf("the account's %s is %d: give the stream a size within that", room.perStreamName, room.perStream)
	case refusal == codeSizeRequired && most >= least:
		return "the account sets max_bytes_required: give the stream a size"
	case room.free >= 0:
		return fmt.Sprintf("the account's %s leaves %d bytes: give the stream a size within that, or raise the limit", room.totalName, room.free)
	}
	return fmt.Sprintf("give the stream a smaller size, or raise the server's %s", room.totalName)
}

func (s *session) describeTiers(ctx context.Context, cfg StreamConfig) string {
	advice := fmt.Sprintf("the account has no tier for %d replicas", max(cfg.Replicas, 1))
	var account accountInfo
	if s.api(ctx, "INFO", nil, &account) == nil {
		advice += ", only " + strings.Join(slices.Sorted(maps.Keys(account.Tiers)), " and ")
	}
	return advice + ": set the stream's replicas to match"
}

// accountInfo holds an account's limits: one set, or one for each number of replicas.
type accountInfo struct {
	natsjs.Tier
	Tiers map[string]natsjs.Tier
}

// room is what an account has for one more stream, under the limits' own names.
type room struct {
	perStream                int64 // zero if there is no limit
	free                     int64 // negative if there is no limit
	perStreamName, totalName string
}

func (a *accountInfo) roomFor(cfg *StreamConfig) room {
	replicas := int64(max(cfg.Replicas, 1))
	tier, tiered := a.Tiers[fmt.Sprint("R", replicas)]
	if tiered {
		replicas = 1 // a tier counts the bytes of one replica
	} else {
		tier = a.Tier
	}
	r := room{perStream: tier.Limits.StoreMaxStreamBytes, free: tier.Limits.MaxStore, perStreamName: "store_max_stream_bytes", totalName: "max_file"}
	reserved := tier.ReservedStore
	if cfg.Storage == natsjs.MemoryStorage {
		r = room{perStream: tier.Limits.MemoryMaxStreamBytes, free: tier.Limits.MaxMemory, perStreamName: "memory_max_stream_bytes", totalName: "max_mem"}
		reserved = tier.ReservedMemory
	}
	r.perStream = max(r.perStream, 0)
	if r.free >= 0 {
		r.free = max(r.free-int64(reserved), 0) / replicas
	}
	return r
}
