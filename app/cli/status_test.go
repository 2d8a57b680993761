package cli

import (
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/inbox"
)

func TestAnOutageHidesNoOtherCauseOfAStall(t *testing.T) {
	var text statusText
	text.inbox(api.Status{Status: app.Status{Inbox: map[string]inbox.RouteStatus{"r": {Subject: ">", Stalled: "the link is down; the outbox is full; no host uplink.example"}}}})
	if !strings.Contains(text.String(), "Route r is stalled: the outbox is full; no host uplink.example.") {
		t.Error(text.String())
	}
}
