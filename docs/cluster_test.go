package docs_test

import (
	"encoding/pem"
	"net/http/httptest"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
)

// A cluster stands in for a user's own: one server that wants a creds file,
// and offers TLS.
type cluster struct {
	*natstest.Server
	account nkeys.KeyPair
	ca      string
}

func newCluster(t *testing.T) *cluster {
	web := httptest.NewTLSServer(nil) // for its certificate, which names 127.0.0.1
	web.Close()
	c := &cluster{
		account: must(nkeys.CreateAccount()),
		ca:      string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: web.Certificate().Raw})),
	}
	operator := must(nkeys.CreateOperator())
	system := jwt.NewAccountClaims(must(must(nkeys.CreateAccount()).PublicKey()))
	fleet := jwt.NewAccountClaims(must(c.account.PublicKey()))
	fleet.Limits.JetStreamLimits = jwt.JetStreamLimits{DiskStorage: jwt.NoLimit, Streams: jwt.NoLimit, Consumer: jwt.NoLimit}
	accounts := &server.MemAccResolver{}
	for _, a := range []*jwt.AccountClaims{system, fleet} {
		check(t, accounts.Store(a.Subject, must(a.Encode(operator))))
	}
	c.Server = natstest.Start(t, natstest.Options{
		Client: []nats.Option{nats.UserCredentialBytes([]byte(c.creds(jwt.Permissions{})))},
		Adjust: func(o *server.Options) {
			o.TrustedOperators = []*jwt.OperatorClaims{jwt.NewOperatorClaims(must(operator.PublicKey()))}
			o.AccountResolver, o.SystemAccount = accounts, system.Subject
			o.TLSConfig, o.AllowNonTLS, o.TLSTimeout = web.TLS, true, 30
			o.MaxControlLine = 16384 // as guides/fleet.md asks
		},
	})
	return c
}

// creds returns the file of a new user. With no permissions it may do anything.
func (c *cluster) creds(permissions jwt.Permissions) string {
	key := must(nkeys.CreateUser())
	user := jwt.NewUserClaims(must(key.PublicKey()))
	user.Permissions = permissions
	return string(must(jwt.FormatUserConfig(must(user.Encode(c.account)), must(key.Seed()))))
}
