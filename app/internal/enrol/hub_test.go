package enrol

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/joinfile"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport/embedded"
	"github.com/edgepost/edgepost/transport/jetstream"
)

var quiet = slog.New(slog.DiscardHandler)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a hub with its own server, on loopback.
type rig struct {
	*Hub
	t      *testing.T
	server *embedded.Server
	node   *app.Node[store.Data]
	url    string
	db     testdb.DB
}

// startHub takes enrolled nodes only, unless change takes the URLs away.
func startHub(t *testing.T, change ...func(*Options)) *rig {
	t.Parallel()
	db := testdb.New(t, "bolt")
	registry, err := OpenRegistry[store.Data](t.Context(), db)
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	r := &rig{t: t, db: db, url: "nats://" + listener.Addr().String()}
	opts := Options{
		Layout:   joinfile.Layout{Up: "up", Down: "down", UpStream: "UP", DownStream: "DOWN"},
		Listener: listener, URLs: []string{"tls://" + listener.Addr().String()}, Logger: quiet,
	}
	for _, fn := range change {
		fn(&opts)
	}
	r.Hub, err = NewHub(registry, opts)
	must(t, err)

	server := embedded.Options{Streams: []jetstream.StreamConfig{
		{Name: "UP", Subjects: []string{"up.>"}, AllowDirect: true, AllowBatchPublish: true},
		{Name: "DOWN", Subjects: []string{"down.>"}, AllowDirect: true, AllowBatchPublish: true},
	}}
	r.Secure(&server)
	r.server, err = embedded.Start(t.TempDir(), server)
	must(t, err)
	t.Cleanup(func() { r.server.Close() })
	wait.Run(t, func(ctx context.Context) error { r.Serve(ctx, r.server); return nil })
	r.node, err = app.New[store.Data](db, r.server, app.Config{Name: "hub", Role: app.RoleHub, Logger: quiet})
	must(t, err)
	must(t, r.UseOutbox(t.Context(), r.node.Outbox()))
	r.UseReports(r.node)
	wait.Run(t, func(ctx context.Context) error { r.WatchAbsences(ctx, r.server); return nil })
	wait.Run(t, r.node.Run)
	return r
}

// enroll returns what a node reads from its join file.
func (r *rig) enroll(name string) joinfile.File {
	r.t.Helper()
	admitted, err := r.Enroll(r.t.Context(), r.server, name, 0)
	must(r.t, err)
	text, err := json.Marshal(admitted)
	must(r.t, err)
	j, err := joinfile.Parse(text)
	must(r.t, err)
	return j
}

func (r *rig) command(subject string) string {
	r.t.Helper()
	id, err := r.node.Publish(r.t.Context(), outbox.Message{Subject: subject, Receipt: true})
	must(r.t, err)
	must(r.t, r.node.Flush(wait.Context(r.t)))
	return id
}

// join starts a new node with as many routes as it may have, which take all.
func (r *rig) join(j joinfile.File) (*app.Node[store.Data], *jetstream.Link) {
	var opts jetstream.Options
	must(r.t, j.Apply(&opts))
	link, err := jetstream.Dial(strings.Join(j.URLs, ","), opts)
	must(r.t, err)
	r.t.Cleanup(func() { link.Close() })
	cfg := app.Config{Name: j.Node, Role: app.RoleNode, Logger: quiet, Inbox: inbox.Config{Floor: j.Position()}}
	n, err := app.New[store.Data](testdb.New(r.t, "bolt"), link, cfg)
	must(r.t, err)
	for i := range j.Routes {
		must(r.t, n.Handle(inbox.Route{Name: fmt.Sprint("r", i), Subject: ">"}, func(context.Context, store.Data, inbox.Message) error { return nil }))
	}
	wait.Run(r.t, n.Run)
	return n, link
}

// connect logs a plain client in with a node's credentials. It returns the
// errors that the server sends, and one when the connection ends.
func (r *rig) connect(j joinfile.File) (*nats.Conn, <-chan error) {
	var opts jetstream.Options
	must(r.t, j.Apply(&opts))
	errs := make(chan error, 100)
	nc, err := nats.Connect(j.URLs[0], nats.Secure(opts.TLS), nats.UserInfo(j.User, j.Password), nats.CustomInboxPrefix(opts.InboxPrefix), nats.NoReconnect(),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { errs <- err }),
		nats.ClosedHandler(func(*nats.Conn) { errs <- nats.ErrConnectionClosed }))
	must(r.t, err)
	r.t.Cleanup(nc.Close)
	return nc, errs
}

func (r *rig) operator() (*nats.Conn, error) {
	c, err := r.Credential(r.t.Context(), false)
	must(r.t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(c.CA))
	return nats.Connect(c.URLs[0], nats.Secure(&tls.Config{RootCAs: roots}), nats.UserInfo(c.User, c.Password), nats.NoReconnect())
}

func (r *rig) count(stream string) uint64 {
	nc, err := r.operator()
	must(r.t, err)
	defer nc.Close()
	js, err := natsjs.New(nc)
	must(r.t, err)
	s, err := js.Stream(wait.Context(r.t), stream)
	must(r.t, err)
	return s.CachedInfo().State.Msgs
}

func untilDown(t *testing.T, link *jetstream.Link, word string) {
	t.Helper()
	wait.Until(t, "the link says "+word, func() bool {
		s := link.State()
		return !s.Up && s.Err != nil && strings.Contains(s.Err.Error(), word)
	})
}

func TestAnEnrolledNodeDoesAllItsWorkWithinItsPermissions(t *testing.T) {
	r := startHub(t)
	must(t, r.node.Handle(inbox.Route{Name: "readings", Subject: ">"}, func(context.Context, store.Data, inbox.Message) error { return nil }))
	n, _ := r.join(r.enroll("n1"))
	var id string
	for i := range 500 {
		var err error
		id, err = n.Publish(t.Context(), outbox.Message{Subject: "reading", Data: make([]byte, i*i), Receipt: i == 499})
		must(t, err)
	}
	_, err := n.WaitReceipt(wait.Context(t), id)
	must(t, err)
	for _, subject := range []string{"n1.open", "all.open"} {
		id := r.command(subject)
		wait.Until(t, "each route has answered", func() bool {
			receipts, err := r.node.Receipts(t.Context(), id)
			return err == nil && len(receipts) == joinfile.DefaultRoutes
		})
	}
	r.enroll("n2")
	must(t, r.node.RollCall(t.Context()))
	if nodes := r.node.Fleet(); len(nodes) != 1 || !nodes[0].Online || len(r.Enrolled()) != 2 {
		t.Errorf("got %+v", nodes)
	}
}

func TestANodeNeitherSpeaksForAnotherNorReadsItsMessages(t *testing.T) {
	r := startHub(t)
	j := r.enroll("n1")
	r.enroll("n2")
	r.command("n2.secret")
	const create = "$JS.API.CONSUMER.CREATE."
	consumer := func(name, fields string) []byte {
		return []byte(`{"stream_name":"DOWN","config":{"name":"` + name + `","ack_policy":"none",` + fields + `}}`)
	}
	denied, ended := nats.ErrPermissionViolation, nats.ErrConnectionClosed
	for _, c := range []struct {
		m    nats.Msg
		want error
	}{
		{nats.Msg{Subject: "up.n2.reading"}, denied},
		{nats.Msg{Subject: "down.n2.open"}, denied},
		{nats.Msg{Subject: "down.all.open"}, denied},
		{nats.Msg{Subject: "_edgepost.up.n2"}, denied},
		{nats.Msg{Subject: "$JS.API.STREAM.MSG.GET.DOWN", Data: []byte(`{"seq":1}`)}, denied},
		{nats.Msg{Subject: "$JS.API.DIRECT.GET.DOWN", Data: []byte(`{"seq":1}`)}, denied},
		{nats.Msg{Subject: "$JS.API.DIRECT.GET.UP.up.n2.>"}, denied},
		{nats.Msg{Subject: "$JS.API.STREAM.PURGE.DOWN"}, denied},
		{nats.Msg{Subject: "$JS.API.CONSUMER.MSG.NEXT.DOWN.n2~n0"}, denied},
		{nats.Msg{Subject: create + "DOWN.n1~n0.down.n2.>", Data: consumer("n1~n0", `"filter_subject":"down.n2.>"`)}, denied},

		// The server alone would allow these.
		{nats.Msg{Subject: "up.n1.a", Reply: "up.n2.reading"}, ended},
		{nats.Msg{Subject: "$JS.API.STREAM.INFO.UP", Reply: "down.all.reboot"}, ended},
		{nats.Msg{Subject: "$JS.API.STREAM.INFO.UP", Reply: "_INBOX_n2.x"}, ended},
		{nats.Msg{Subject: "$JS.API.STREAM.INFO.DOWN", Data: []byte(`{"subjects_filter":">"}`)}, ended},
		{nats.Msg{Subject: create + "DOWN.n1~a0.down.all.>", Data: consumer("n1~a0", `"filter_subject":"down.all.>","Deliver_Subject":"up.n2.x"`)}, ended},
		{nats.Msg{Subject: "up.n1.a", Header: nats.Header{"Nats-Trace-Dest": {"down.all.reboot"}}}, ended},
	} {
		nc, errs := r.connect(j)
		must(t, nc.PublishMsg(&c.m))
		if err := <-errs; !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", c.m.Subject, err, c.want)
		}
	}
	for _, filter := range []string{"down.n2.>", "up.>", ">", "_INBOX.>", "_INBOX_n2.>", "_edgepost.up.*"} {
		nc, errs := r.connect(j)
		_, err := nc.SubscribeSync(filter)
		must(t, err)
		if err := <-errs; !errors.Is(err, denied) {
			t.Errorf("subscribing to %s: %v", filter, err)
		}
	}
	nc, _ := r.connect(j)
	for _, fields := range []string{`"filter_subject":"down.n2.>"`, `"filter_subjects":["down.n1.>","down.n2.>"]`, `"filter_subject":""`} {
		reply, err := nc.Request(create+"DOWN.n1~n0.down.n1.>", consumer("n1~n0", fields), wait.Patience)
		if err != nil || !strings.Contains(string(reply.Data), `"error"`) {
			t.Errorf("a consumer with %s was not refused: %v", fields, err)
		}
	}
	if up, down := r.count("UP"), r.count("DOWN"); up != 0 || down != 1 {
		t.Errorf("UP has %d messages, and DOWN %d", up, down)
	}
}

func TestRevokingEndsAccessAtOnce(t *testing.T) {
	r := startHub(t, func(o *Options) { o.URLs = nil })
	_, link := r.join(r.enroll("n1"))
	wait.Until(t, "it is linked", func() bool { return link.State().Up })
	must(t, r.Revoke(t.Context(), "n1"))
	untilDown(t, link, "uthorization")
	if err := r.Revoke(t.Context(), "n1"); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("a second time: %v", err)
	}
}

func TestAReflashedNodeRerunsNoOldCommandAndItsOldSelfIsOut(t *testing.T) {
	r := startHub(t)
	_, old := r.join(r.enroll("n1"))
	_, err := r.node.WaitReceipt(wait.Context(t), r.command("n1.old"))
	must(t, err)
	r.command("all.old")

	j := r.enroll("n1")
	untilDown(t, old, "uthorization")
	r.command("all.new")
	r.command("n1.new")
	n, _ := r.join(j)
	var route inbox.RouteStatus
	wait.Until(t, "the new commands have run", func() bool {
		s, err := n.Status(t.Context())
		route = s.Inbox["r0"]
		return err == nil && route.Done >= 2 && route.Pending == 0
	})
	if route.Done != 2 {
		t.Errorf("it ran %d commands", route.Done)
	}
}

func TestOnlyAHubOnLoopbackTakesStrangers(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change func(*Options)
		open   bool
	}{
		"loopback":  {func(o *Options) { o.URLs = nil }, true},
		"beyond":    {func(*Options) {}, false},
		"plaintext": {func(o *Options) { o.AllowPlaintext = true }, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := startHub(t, c.change)
			for _, user := range []string{"", hubUser, OperatorUser, "n1"} {
				opts := []nats.Option{nats.UserInfo(user, "")}
				if name == "beyond" {
					opts = append(opts, nats.Secure(&tls.Config{InsecureSkipVerify: true}))
				}
				nc, err := nats.Connect(r.url, opts...)
				nc.Close()
				if (err == nil) != (c.open && user == "") {
					t.Errorf("user %q: %v", user, err)
				}
			}
		})
	}
}

func TestARenewedOperatorCredentialEndsTheOldOne(t *testing.T) {
	r := startHub(t)
	nc, err := r.operator()
	must(t, err)
	old := nc.Opts.Password
	c, err := r.Credential(t.Context(), true)
	must(t, err)
	wait.Until(t, "the old one is out", nc.IsClosed)
	if c.Password == old || r.count("UP") != 0 {
		t.Error("the password is the same")
	}
}

func TestANodeRefusesAnotherHub(t *testing.T) {
	r := startHub(t)
	j := r.enroll("n1")
	j.Pin = strings.Repeat("0", 64)
	_, link := r.join(j)
	untilDown(t, link, "key of the hub")
}

func TestTheHubIsTrustedInAnyYearAndAnOperatorsCertificateMayBeRenewed(t *testing.T) {
	id, err := newIdentity()
	must(t, err)
	cert, err := id.certificate([]string{"127.0.0.1"})
	must(t, err)
	file := filepath.Join(t.TempDir(), "hub.pem")
	must(t, os.WriteFile(file, append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]}),
		pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: id.ServerKey})...), 0o600))
	r := startHub(t, func(o *Options) { o.CertFile, o.KeyFile = file, file })
	j := r.enroll("n1")
	_, link := r.join(j)
	wait.Until(t, "it is linked", func() bool { return link.State().Up })

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(id.authorityPEM()))
	_, id.ServerKey, err = newKey()
	must(t, err)
	renewed, err := id.certificate([]string{"127.0.0.1"})
	must(t, err)
	elsewhere, err := id.certificate([]string{"other.example"})
	must(t, err)
	renewed.Leaf.NotBefore = time.Now().AddDate(1, 0, 0)
	for _, now := range []time.Time{time.Unix(0, 0), time.Now(), time.Now().AddDate(100, 0, 0)} {
		must(t, j.Verify([]*x509.Certificate{cert.Leaf}, nil, now))
		must(t, j.Verify([]*x509.Certificate{renewed.Leaf}, roots, now))
		if j.Verify([]*x509.Certificate{elsewhere.Leaf}, roots, now) == nil || j.Verify([]*x509.Certificate{renewed.Leaf}, x509.NewCertPool(), now) == nil {
			t.Error("a certificate for another name, or from another authority, was trusted")
		}
	}
}
