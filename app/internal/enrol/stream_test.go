package enrol

import (
	"bufio"
	"bytes"
	"compress/flate"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/joinfile"
	"github.com/edgepost/edgepost/internal/deflated"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// A metered node sends through a proxy that counts its bytes.
type metered struct {
	node  *app.Node[store.Data]
	db    store.DB[store.Data]
	t     *testing.T
	link  *jetstream.Link
	proxy *proxy.Proxy
	sent  int
}

func (r *rig) meter(j joinfile.File, cfg outbox.Config) *metered {
	m := &metered{t: r.t, db: testdb.New(r.t, "bolt"), proxy: proxy.Start(r.t, j.URLs[0])}
	var opts jetstream.Options
	must(r.t, j.Apply(&opts))
	var err error
	m.link, err = jetstream.Dial(m.proxy.URL(), opts)
	must(r.t, err)
	r.t.Cleanup(func() { m.link.Close() })
	m.node, err = app.New(m.db, m.link, app.Config{Name: j.Node, Role: app.RoleNode, Logger: quiet, Outbox: cfg})
	must(r.t, err)
	wait.Run(r.t, m.node.Run)
	return m
}

// readingSize is the size of a reading's data.
const readingSize = 142

// commit puts n readings in the outbox at once.
func (m *metered) commit(n int) {
	must(m.t, m.db.Update(m.t.Context(), func(tx store.Data) error {
		for range n {
			m.sent++
			const form = `{"time":"2015-02-02T14:%02d:00","temperature":23.%03d,"humidity":26.272,"light":585.2,"co2":749.2,"humidity_ratio":0.004763%07d,"occupancy":1}`
			data := fmt.Appendf(nil, form, m.sent%60, m.sent*37%1000, m.sent*m.sent*7919%10_000_000)
			if _, err := m.node.Enqueue(m.t.Context(), tx, outbox.Message{Subject: "sensors.office", Data: data[:readingSize]}); err != nil {
				return err
			}
		}
		return nil
	}))
}

func (m *metered) outbox() outbox.Status {
	s, err := m.node.Status(m.t.Context())
	must(m.t, err)
	return s.Outbox
}

// each returns the link's bytes for each reading, of so many commits of n.
func (m *metered) each(commits, n int) int {
	before := m.proxy.Bytes()
	for range commits {
		m.commit(n)
		wait.Until(m.t, "all is sent", func() bool { return m.outbox().Pending == 0 })
	}
	return int(m.proxy.Bytes()-before) / (commits * n)
}

func TestReadingsCostLittleAndTheCountIsThatOfTheWire(t *testing.T) {
	r := startHub(t)
	m := r.meter(r.enroll("n1"), outbox.Config{})
	m.each(10, 1)
	if trickle, backlog := m.each(50, 1), m.each(1, 2000); trickle > 120 || backlog > 39 {
		t.Errorf("a reading takes %d bytes in a trickle, and %d in a backlog", trickle, backlog)
	}
	wait.Until(t, "the link's count is the proxy's", func() bool { return int64(m.link.State().Bytes) == m.proxy.Bytes() })
	if got := r.count("UP"); got != uint64(m.sent) {
		t.Errorf("%d of %d readings arrived", got, m.sent)
	}
}

func TestTheBudgetIsSpentOnCompressedBytes(t *testing.T) {
	const budget = 40_000
	r := startHub(t)
	m := r.meter(r.enroll("n1"), outbox.Config{Budget: budget})
	m.commit(5000)
	var s outbox.Status
	wait.Until(t, "the budget is used up, by the proxy's count", func() bool {
		s = m.outbox()
		return strings.Contains(s.Stalled, "budget") && s.BudgetUsed == m.proxy.Bytes()
	})
	if s.BudgetUsed > budget*11/10 || s.Sent < 2*budget/readingSize {
		t.Errorf("%d readings took %d bytes", s.Sent, s.BudgetUsed)
	}
}

func TestTheRateIsSpentOnCompressedBytes(t *testing.T) {
	const rate, readings = 20_000, 1500
	r := startHub(t)
	m := r.meter(r.enroll("n1"), outbox.Config{Rate: rate})
	m.each(1, 1)
	began := time.Now()
	carried := readings * m.each(1, readings)
	// It starts with a second in hand. Uncompressed, the readings need over ten.
	if took := time.Since(began).Seconds(); float64(carried) > (took+1.2)*rate || took*rate > readings*readingSize {
		t.Errorf("%d bytes took %.1f s", carried, took)
	}
}

// shake connects by hand, as far as the end of the TLS handshake.
func (r *rig) shake(socket func(net.Conn) net.Conn, config *tls.Config) *tls.Conn {
	raw, err := net.Dial("tcp", r.gate.listener.Addr().String())
	must(r.t, err)
	r.t.Cleanup(func() { raw.Close() })
	must(r.t, raw.SetDeadline(time.Now().Add(wait.Patience)))
	_, err = bufio.NewReader(raw).ReadString('\n')
	must(r.t, err)
	secure := tls.Client(socket(raw), config)
	must(r.t, secure.Handshake())
	return secure
}

func asItIs(c net.Conn) net.Conn { return c }

func asking(protocols ...string) *tls.Config {
	return &tls.Config{InsecureSkipVerify: true, NextProtos: protocols}
}

// logIn returns once the server has answered.
func logIn(t *testing.T, c net.Conn, j joinfile.File) {
	t.Helper()
	_, err := fmt.Fprintf(c, `CONNECT {"verbose":false,"user":%q,"pass":%q}`+"\r\nPING\r\n", j.User, j.Password)
	must(t, err)
	if line, err := bufio.NewReader(c).ReadString('\n'); line != "PONG\r\n" {
		t.Fatalf("the answer is %q: %v", line, err)
	}
}

func TestAClientThatDoesNotAskGetsThePlainProtocol(t *testing.T) {
	r := startHub(t)
	j := r.enroll("n1")
	for _, protocols := range [][]string{nil, {"h2", "edgepost/2"}} {
		logIn(t, r.shake(asItIs, asking(protocols...)), j)
	}
	nc, _ := r.connect(j)
	if runs, level := nc.ConnectedServerJetStream(); !runs || level == 0 || !nc.HeadersSupported() || nc.MaxPayload() != 1<<20 {
		t.Errorf("the greeting says JetStream %v at level %d, headers %v and %d bytes", runs, level, nc.HeadersSupported(), nc.MaxPayload())
	}
	must(t, nc.Flush())
	if _, err := nc.GetClientID(); err != nil || nc.ConnectedServerId() != r.server.NATS().ID() {
		t.Errorf("after the login, the server is %q: %v", nc.ConnectedServerId(), err)
	}
	_, err := nc.RequestMsg(&nats.Msg{Subject: "up.n1.a", Data: bytes.Repeat([]byte("\r\n"), 100_000)}, wait.Patience)
	must(t, err)
}

func TestANodeWorksWithAGateThatDoesNotAgree(t *testing.T) {
	r := startHub(t)
	r.gate.tls.Store(&tls.Config{Certificates: r.gate.tls.Load().Certificates})
	if each := r.meter(r.enroll("n1"), outbox.Config{}).each(1, 200); each < readingSize || r.count("UP") != 200 {
		t.Errorf("%d readings arrived, for %d bytes each", r.count("UP"), each)
	}
}

func TestALinkThatAsksForNoTLSGetsNoneAtAnOpenHub(t *testing.T) {
	r := startHub(t, func(o *Options) { o.URLs = nil })
	link, err := jetstream.Dial(r.url, jetstream.Options{Logger: quiet})
	must(t, err)
	defer link.Close()
	wait.Until(t, "it is linked", func() bool { return link.State().Up })
}

// logLines is a log that a test can wait for.
type logLines chan string

func (l logLines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

// flipping changes the last bit of each write, once it is on.
type flipping struct {
	net.Conn
	on bool
}

func (f *flipping) Write(p []byte) (int, error) {
	if f.on {
		p = bytes.Clone(p)
		p[len(p)-1] ^= 1
	}
	return f.Conn.Write(p)
}

func TestADamagedStreamEndsThatConnectionAloneAndIsLogged(t *testing.T) {
	log := make(logLines, 100)
	r := startHub(t, func(o *Options) { o.Logger = slog.New(slog.NewTextHandler(log, nil)) })
	j, other := r.enroll("n1"), r.meter(r.enroll("n2"), outbox.Config{})
	other.each(1, 1)
	var bomb bytes.Buffer
	deflater, err := flate.NewWriter(&bomb, flate.BestCompression)
	must(t, err)
	_, err = deflater.Write(make([]byte, 8<<20))
	must(t, errors.Join(err, deflater.Flush()))
	for _, c := range []struct {
		frame, cause   string
		loggedIn, flip bool
	}{
		{frame: "\x04\xff\xff", cause: "a frame does not inflate"},
		{frame: "\x04\xff\xff", cause: "a frame does not inflate", loggedIn: true},
		{frame: string(binary.AppendUvarint(nil, uint64(2*bomb.Len()))) + bomb.String(), cause: "inflates to more than", loggedIn: true},
		{frame: "\xff\xff\x7f", cause: "a frame has 1048575 bytes", loggedIn: true},
		{frame: "\x0dPING\r\n", cause: "bad record MAC", loggedIn: true, flip: true},
	} {
		socket := &flipping{}
		secure := r.shake(func(raw net.Conn) net.Conn { socket.Conn = raw; return socket }, asking(deflated.Protocol))
		if c.loggedIn {
			logIn(t, deflated.Client(secure), j)
		}
		socket.on = c.flip
		_, err := io.WriteString(secure, c.frame)
		must(t, err)
		select {
		case line := <-log:
			if !strings.Contains(line, c.cause) || strings.Contains(line, "n1") != c.loggedIn {
				t.Errorf("want %q in: %s", c.cause, line)
			}
		case <-wait.Context(t).Done():
			t.Fatalf("%q was not logged", c.cause)
		}
		_, err = io.Copy(io.Discard, socket)
		must(t, err)
	}
	other.each(1, 1)
	if n := other.proxy.Connections(); n != 1 {
		t.Errorf("the other node connected %d times", n)
	}
}

func TestASessionIsResumedOnceAndNotUnderAnotherCertificate(t *testing.T) {
	r := startHub(t)
	j, config := r.enroll("n1"), asking(deflated.Protocol)
	config.ServerName, config.ClientSessionCache = "hub", tls.NewLRUClientSessionCache(1)
	want := func(resumed bool, when string) {
		t.Helper()
		secure := r.shake(asItIs, config)
		logIn(t, deflated.Client(secure), j)
		if secure.ConnectionState().DidResume != resumed {
			t.Errorf("%s: resumed is %v", when, !resumed)
		}
	}
	want(false, "at first")
	used, _ := config.ClientSessionCache.Get("hub")
	want(true, "with a ticket")
	config.ClientSessionCache.Put("hub", used)
	want(false, "with the same ticket")
	must(t, r.ReloadCertificate())
	want(false, "after a reload")
}

func TestAResumedSessionIsPostQuantumAndChecksTheHubsKeyAgain(t *testing.T) {
	r := startHub(t)
	j := r.enroll("n1")
	var opts jetstream.Options
	must(t, j.Apply(&opts))
	states, verify := make(chan tls.ConnectionState, 100), opts.TLS.VerifyConnection
	opts.TLS.VerifyConnection = func(s tls.ConnectionState) error {
		states <- s
		return verify(s)
	}
	p := proxy.Start(t, j.URLs[0])
	link, err := jetstream.Dial(p.URL(), opts)
	must(t, err)
	defer link.Close()
	for i, resumed := range []bool{false, true} {
		wait.Until(t, "it is linked", func() bool { return len(states) > 0 && link.State().Up })
		if s := <-states; s.DidResume != resumed || s.CurveID != tls.X25519MLKEM768 {
			t.Errorf("connection %d: resumed is %v, with %v", i, s.DidResume, s.CurveID)
		}
		p.Cut()
		wait.Until(t, "it connects again", func() bool { return p.Connections() > i+1 })
	}

	j.Pin, opts = strings.Repeat("0", 64), jetstream.Options{}
	must(t, j.Apply(&opts))
	must(t, link.Reload(p.URL(), opts))
	untilDown(t, link, "key of the hub")
}
