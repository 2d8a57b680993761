package embedded

import (
	"context"
	"fmt"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/streamctl"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// withJetStream calls fn on a connection of its own, with the link's login.
func withJetStream(link *jetstream.Options, fn func(natsjs.JetStream) error) error {
	client, err := link.ClientOptions()
	if err != nil {
		return err
	}
	nc, err := client.Connect()
	if err != nil {
		return err
	}
	defer nc.Close()
	js, err := natsjs.New(nc, natsjs.WithDefaultTimeout(time.Minute))
	if err != nil {
		return err
	}
	return fn(js)
}

// adopt marks the streams that the first release made, which has no mark. Such
// a stream is known by its settings: nobody else would choose just those.
func adopt(ctx context.Context, link *jetstream.Options) error {
	for _, want := range link.Streams {
		if want.Description != streamctl.Mark {
			continue
		}
		err := withJetStream(link, func(js natsjs.JetStream) error {
			stream, err := js.Stream(ctx, want.Name)
			if err != nil {
				return err
			}
			if cfg := stream.CachedInfo().Config; cfg.Description == "" && madeFrom(cfg, want) {
				cfg.Description = streamctl.Mark
				_, err = js.UpdateStream(ctx, cfg)
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("take over stream %s: %w", want.Name, err)
		}
	}
	return nil
}

// madeFrom leaves out the size and the age, which an operator may have changed.
func madeFrom(cfg, want natsjs.StreamConfig) bool {
	return slices.Equal(cfg.Subjects, want.Subjects) && cfg.MaxConsumers == want.MaxConsumers && cfg.Retention == want.Retention &&
		cfg.Discard == want.Discard && cfg.AllowDirect == want.AllowDirect && cfg.AllowBatchPublish == want.AllowBatchPublish
}
