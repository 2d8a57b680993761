package systems

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app/internal/settings"
)

func TestABuildWithoutSystemsSaysWhyItRefusesThem(t *testing.T) {
	withDestinations, withSources := destinations, sources
	t.Cleanup(func() { destinations, sources = withDestinations, withSources })
	destinations, sources = nil, nil

	s := &settings.Settings{Routes: []settings.Route{{Name: "claimed"}}}
	h := Host{Settings: s, Logger: slog.New(slog.DiscardHandler)}
	if err := Check(h); err != nil {
		t.Fatal(err)
	}
	s.Routes[0].To = "postgres://db"
	s.Sources = []settings.Source{{From: "a.log"}}
	if err := Check(h); err == nil || strings.Count(err.Error(), "built with the tag nobridges") != 2 {
		t.Errorf("got %v", err)
	}
}
