package liveness

import (
	"errors"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// aged is a store whose troubles have lasted as long as a test says.
type aged struct {
	testdb.DB
	health store.Health
}

func (db *aged) Health() store.Health { return db.health }

func TestOnlyWhatARestartHealsFailsTheCheck(t *testing.T) {
	db := &aged{DB: testdb.New(t, "bolt")}
	node, err := app.New[store.Data](db, nil, app.Config{Name: "n1"})
	if err != nil {
		t.Fatal(err)
	}
	for health, alive := range map[store.Health]bool{
		{}:                          true,
		{Writing: 30 * time.Second}: true,
		{Writing: 2 * time.Minute}:  false,
		{Blocked: time.Hour}:        true,
		{DiskFull: true}:            true,
		{Retained: 1 << 40}:         true,
	} {
		db.health = health
		if err := Check(t.Context(), node); (err == nil) != alive {
			t.Errorf("with %+v: got %v", health, err)
		}
	}
	db.Close()
	if Check(t.Context(), node) == nil {
		t.Error("a closed store passes")
	}
}

// downLink is down for the reason that a test gives.
type downLink struct {
	transport.Link
	cause error
}

func (l *downLink) State() transport.State { return transport.State{Err: l.cause} }

func TestOnlyALinkThatHasFailedFailsTheCheck(t *testing.T) {
	link := &downLink{}
	node, err := app.New[store.Data](testdb.New(t, "bolt"), link, app.Config{Name: "n1"})
	if err != nil {
		t.Fatal(err)
	}
	for cause, want := range map[error]error{transport.ErrDown: nil, store.ErrFull: nil, transport.ErrFailed: ErrServer} {
		link.cause = cause
		if err := Check(t.Context(), node); !errors.Is(err, want) {
			t.Errorf("with %v: got %v", cause, err)
		}
	}
}
