package jsapi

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

// Resizer gives cfg a size of at most so many bytes, and reports whether it may.
type Resizer func(cfg *natsjs.StreamConfig, most int64) bool

// ResizeSafely never makes a stream drop messages that it would have kept.
func ResizeSafely(cfg *natsjs.StreamConfig, most int64) bool {
	if cfg.Discard == natsjs.DiscardOld && (cfg.MaxBytes > 0 || cfg.MaxMsgs > 0) {
		return false
	}
	cfg.MaxBytes, cfg.Discard = most, natsjs.DiscardNew
	return true
}

// relax changes cfg, which the server refused with err, to do without the
// setting that is in the way. It returns nil if cfg is worth another try.
func relax(ctx context.Context, api *Client, cfg *natsjs.StreamConfig, err error, resize Resizer) error {
	switch c := Code(err); {
	case cfg.AllowBatchPublish && (c == CodeUnknownField || c == CodeBadRequest):
		cfg.AllowBatchPublish = false
	case cfg.MaxConsumers > 0 && c == CodeMaxConsumers:
		cfg.MaxConsumers = -1 // then the account's limit holds
	case cfg.Duplicates > 0 && c == CodeBadStream && strings.Contains(err.Error(), "larger then server limit"):
		cfg.Duplicates = 0 // the server then picks a window that it allows
	case c == CodeMaxStreams:
		return fmt.Errorf("%w: raise the account's max_streams, or delete a stream", err)
	case c == CodeNoTier:
		return fmt.Errorf("%w: %s", err, describeTiers(ctx, api, cfg))
	case c == CodeSizeRequired, c == CodeStreamTooLarge, c == CodeNoStorage, c == CodeNoMemory:
		if advice := fitSize(ctx, api, cfg, c, resize); advice != "" {
			return fmt.Errorf("%w: %s", err, advice)
		}
	default:
		return err
	}
	return nil
}

// fitSize changes the size of cfg, which was refused with that code. If it
// cannot, it says which limit is in the way.
func fitSize(ctx context.Context, api *Client, cfg *natsjs.StreamConfig, refusal int, resize Resizer) (advice string) {
	var account accountInfo
	if err := api.Call(ctx, "INFO", nil, &account); err != nil {
		return fmt.Sprintf("give it a size within the account's max_bytes_required, store_max_stream_bytes and max_file, which cannot be read: %v", err)
	}
	room := account.roomFor(cfg)
	most := room.perStream
	if room.free >= 0 && (most == 0 || room.free/3 < most) {
		most = room.free / 3 // the streams that are still to come need their part
	} else if most == 0 && refusal == CodeSizeRequired {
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
	case refusal == CodeStreamTooLarge:
		return fmt.Sprintf("the account's %s is %d: give the stream a size within that", room.perStreamName, room.perStream)
	case refusal == CodeSizeRequired && most >= least:
		return "the account sets max_bytes_required: give the stream a size"
	case room.free >= 0:
		return fmt.Sprintf("the account's %s leaves %d bytes: give the stream a size within that, or raise the limit", room.totalName, room.free)
	}
	return fmt.Sprintf("give the stream a smaller size, or raise the server's %s", room.totalName)
}

func describeTiers(ctx context.Context, api *Client, cfg *natsjs.StreamConfig) string {
	advice := fmt.Sprintf("the account has no tier for %d replicas", max(cfg.Replicas, 1))
	var account accountInfo
	if api.Call(ctx, "INFO", nil, &account) == nil {
		advice += ", only " + strings.Join(slices.Sorted(maps.Keys(account.Tiers)), " and ")
	}
	return advice + ": set the stream's replicas to match"
}

// accountInfo holds an account's limits: one set, or one for each number of replicas.
type accountInfo struct {
	natsjs.Tier // embedded because the JSON has these fields at its top level
	Tiers       map[string]natsjs.Tier
}

// room is what an account has for one more stream, under the limits' own names.
type room struct {
	perStream                int64 // zero if there is no limit
	free                     int64 // negative if there is no limit
	perStreamName, totalName string
}

func (a *accountInfo) roomFor(cfg *natsjs.StreamConfig) room {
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
