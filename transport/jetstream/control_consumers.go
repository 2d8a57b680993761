package jetstream

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/streamctl"
)

// onlyLooks describes the consumer of a query without a name, for which no stream waits.
const onlyLooks = "edgepost only looks"

// consumerPage is a part of a stream's consumers, in the order of their names.
type consumerPage struct {
	Total     int
	Consumers []natsjs.ConsumerInfo
	Missing   []string
}

func (c control) Consumers(ctx context.Context, stream string) (all []streamctl.Consumer, err error) {
	infos, err := joinPages(func(offset int) (page consumerPage, err error) {
		err = c.s.api.Call(ctx, "CONSUMER.LIST."+stream, map[string]int{"offset": offset}, &page)
		return page, err
	})
	if err != nil {
		return nil, fmt.Errorf("list the consumers: %w", err)
	}
	for _, info := range infos {
		if cfg := info.Config; cfg.Durable != "" || !cfg.HeadersOnly && cfg.Description != onlyLooks {
			all = append(all, consumerOf(info))
		}
	}
	return all, nil
}

// joinPages lists each consumer that exists throughout. One that ends moves the
// later ones up, so a page counts only if it begins with a name that is known.
func joinPages(fetch func(offset int) (consumerPage, error)) (all []natsjs.ConsumerInfo, _ error) {
	const overlap = 16
	for offset, last := 0, ""; ; {
		page, err := fetch(offset)
		switch n := len(page.Consumers); {
		case err != nil:
			return nil, err
		case len(page.Missing) > 0:
			return nil, fmt.Errorf("%s do not answer", strings.Join(page.Missing, ", "))
		case offset > 0 && (n == 0 || page.Consumers[0].Name > last):
			offset = max(offset-overlap, 0)
			continue
		}
		for _, info := range page.Consumers {
			if info.Name > last {
				all, last = append(all, info), info.Name
			}
		}
		if offset += len(page.Consumers); offset >= page.Total || len(page.Consumers) <= overlap {
			return all, nil
		}
		offset -= overlap
	}
}

func consumerOf(info natsjs.ConsumerInfo) streamctl.Consumer {
	c := streamctl.Consumer{Name: info.Name, Durable: info.Config.Durable != "", Filters: info.Config.FilterSubjects, Taken: info.AckFloor.Stream}
	if len(c.Filters) == 0 {
		c.Filters = []string{cmp.Or(info.Config.FilterSubject, ">")}
	}
	if info.NumAckPending == 0 {
		// The floor of a consumer that started late stays at zero until its first acknowledgement.
		c.Taken = info.Delivered.Stream
	}
	return c
}
