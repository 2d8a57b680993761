package daemon

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"path/filepath"
	"strings"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/httpapi"
	"github.com/edgepost/edgepost/app/internal/sqltables"
	"github.com/edgepost/edgepost/app/internal/storefile"
	"github.com/edgepost/edgepost/store/sqlite"
)

func addTables(ctx context.Context, d *daemon[*sql.Tx], db *sqlite.DB) error {
	tables, err := sqltables.New(ctx, db, d.node, sqltables.Options{
		MaxWaiting: int64(d.settings.SQLMaxWaiting), MaxMessageSize: int64(d.settings.MaxMessageSize), Logger: d.log,
	})
	if err != nil {
		return fmt.Errorf("set up the SQL tables: %w", err)
	}
	d.toSQL, d.parts = tables.Receive, append(d.parts, tables.Run)
	d.warnFrom("sql", func(ctx context.Context) []string {
		if s, _ := tables.Status(ctx); s.Stalled != "" { // the status itself tells of a failing store
			return []string{fmt.Sprintf("The SQL tables are stalled, with %d rows in edgepost_send: %s", s.Waiting, s.Stalled)}
		}
		return nil
	})
	return nil
}

func (d *daemon[Tx]) addHTTP() error {
	s := d.settings
	addr := s.Listen
	if addr == "" {
		addr = d.orFreePort(d.role.HTTPAddr, "HTTP")
	}
	server, err := httpapi.Listen(d.node, d.db, httpapi.Options{
		Addr: addr, Token: string(s.APIToken), Hosts: s.APIHosts,
		CertFile: string(s.APICert), KeyFile: string(s.APIKey), AllowPlaintext: s.APINoTLS,
		// In JSON, a byte of a payload can take six.
		MaxBody: max(api.MaxBody, 6*int64(s.MaxMessageSize)+1<<20),
		Tail:    httpapi.Tail{Link: d.link, Filter: func(subject string) string { return d.role.tailFilter(s, subject) }},
		Hub:     d.hub, Warnings: d.warnings, Collectors: d.collectors, Note: d.note, Backup: d.db.Backup, Check: d.db.Check, BackupDir: string(s.Data), Logger: d.log,
	})
	if err != nil {
		return err
	}
	d.parts = append(d.parts, server.Serve)
	d.reloader.add(reloadable{server.ReloadCertificate, func() []validity { return chainValidity("api-cert", s.APICert) }})
	d.announce(server.Addr())
	d.log.Info("ready", "node", d.name, "addr", server.Addr(), "engine", d.file.Engine, "db", d.file.Path)
	if d.note != "" {
		d.log.Info(d.note)
	}
	return nil
}

// announce may fail, as on a full disk, without stopping the node.
func (b *base) announce(addr string) {
	if socket, ok := strings.CutPrefix(addr, "unix:"); ok {
		if socket, err := filepath.Abs(socket); err == nil {
			addr = "unix:" + socket
		}
	}
	withdraw, err := storefile.Announce(b.file.Path, addr)
	if err != nil {
		b.log.Warn("commands will need --addr, since the address could not be saved", "error", err)
		return
	}
	b.closers = append(b.closers, func() error { withdraw(); return nil })
}

// orFreePort returns a default address, or port 0 on its host if it is taken.
func (b *base) orFreePort(addr, what string) string {
	listener, err := net.Listen("tcp", addr)
	if err == nil && listener.Close() == nil {
		return addr
	}
	b.log.Warn("the default "+what+" address is taken, so a free port is used", "taken", addr)
	host, _, _ := net.SplitHostPort(addr)
	return net.JoinHostPort(host, "0")
}
