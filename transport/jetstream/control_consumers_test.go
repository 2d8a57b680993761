package jetstream

import (
	"fmt"
	"slices"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

func TestNoConsumerIsLeftOutOfTheListWhileOthersEnd(t *testing.T) {
	for _, ending := range []int{0, 1, 40, 250} {
		var live []natsjs.ConsumerInfo
		for i := range 1000 {
			live = append(live, natsjs.ConsumerInfo{Name: fmt.Sprintf("c%03d", i)})
		}
		pages := 0
		listed, err := joinPages(func(offset int) (consumerPage, error) {
			if pages++; pages == 2 {
				live = live[ending:]
			}
			rest := live[min(offset, len(live)):]
			return consumerPage{Total: len(live), Consumers: rest[:min(len(rest), 256)]}, nil
		})
		names := func(a, b natsjs.ConsumerInfo) bool { return a.Name == b.Name }
		if err != nil || len(listed) != 1000 || !slices.EqualFunc(listed[ending:], live, names) {
			t.Errorf("%d are listed if %d end after the first page: %v", len(listed), ending, err)
		}
	}
}
