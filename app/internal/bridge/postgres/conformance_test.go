package postgres

import (
	"fmt"
	"testing"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/app/internal/bridge/bridgetest"
	"github.com/edgepost/edgepost/internal/testkit/pgtest"
	"github.com/edgepost/edgepost/outbox"
)

func TestTheDestinationConforms(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		sql    string
		pooled bool
	}{
		"DefaultTable":                 {},
		"DefaultTableThroughPgBouncer": {pooled: true},
		"Statement":                    {sql: "INSERT INTO readings (data) VALUES (@data::jsonb)"},
		"StatementThroughPgBouncer":    {sql: "INSERT INTO readings (data) VALUES (@data::jsonb)", pooled: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bridgetest.Destination(t, func(t *testing.T) bridgetest.Target { return newTarget(t, c.sql, c.pooled) })
		})
	}
}

func newTarget(t *testing.T, sql string, pooled bool) bridgetest.Target {
	const password = "not-for-the-log"
	db, table := pgtest.Database(t), "readings"
	url := db.URL
	if pooled {
		url = db.BouncerURL()
	}
	if sql == "" {
		table = messagesTable.Name
	}
	db.Exec("CREATE TABLE readings (n serial, data jsonb); CREATE TABLE " + messagesTable.Name + messagesTable.Definition)
	return bridgetest.Target{
		Addr: parseURL(t, url).Host, Promise: bridgetest.Once, Secrets: []string{password},
		Open: func(addr string) (bridge.Destination, error) {
			url := fmt.Sprintf("postgres://postgres:%s@%s/%s", password, addr, db.Name)
			return New(Options{Endpoint: bridge.Endpoint{URL: url}, SQL: sql, Scope: "n1/out"})
		},
		Effects: func() (effects []bridgetest.Effect) {
			for _, data := range db.Rows("SELECT data FROM " + table + " ORDER BY n") {
				effects = append(effects, bridgetest.Effect{Data: data})
			}
			return effects
		},
		Refuse: func(m *outbox.Message) func() {
			db.Exec(fmt.Sprintf("ALTER TABLE %s ADD CONSTRAINT fussy CHECK (data <> '%s')", table, m.Data))
			return func() { db.Exec("ALTER TABLE " + table + " DROP CONSTRAINT fussy") }
		},
	}
}
