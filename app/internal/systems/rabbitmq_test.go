//go:build !nobridges

package systems

import (
	"log/slog"
	"testing"

	"github.com/edgepost/edgepost/app/internal/settings"
)

// The one pair that is refused, an empty routing key at the nameless exchange, shows which values were passed on.
func TestRabbitMQsDefaultsAreOnlyForKeysThatAreLeftOut(t *testing.T) {
	h := Host{Settings: &settings.Settings{}, Logger: slog.New(slog.DiscardHandler)}
	for _, given := range []settings.Origins{{}, {"exchange": "here"}, {"routing-key": "here"}, {"exchange": "here", "routing-key": "here"}} {
		_, err := h.Destination(&settings.Route{To: "amqp://broker", Origins: given})
		if (err != nil) != (len(given) == 2) {
			t.Errorf("with %v given empty: %v", given, err)
		}
	}
}
