package daemon

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/edgepost/edgepost/app/internal/api"
)

// port is one of the server's listeners.
type port struct {
	what, host         string
	number             int
	guarded, encrypted bool
}

// checkExposure refuses a port beyond loopback that lacks authentication or
// TLS. listen, if set, replaces the port for clients.
func checkExposure(o *server.Options, listen string, plainAllowed bool) error {
	hasUsers := o.Authorization != "" || o.Username != "" || len(o.Users)+len(o.Nkeys)+len(o.TrustedOperators)+len(o.TrustedKeys) > 0
	guarded := hasUsers && o.NoAuthUser == ""
	verifies := func(c *tls.Config) bool { return c != nil && c.ClientAuth == tls.RequireAndVerifyClientCert }
	clients := port{"clients", o.Host, o.Port, guarded || verifies(o.TLSConfig) && !o.AllowNonTLS, o.TLSConfig != nil && !o.AllowNonTLS}
	if listen != "" {
		host, number, err := net.SplitHostPort(listen)
		if err != nil {
			return err
		}
		n, _ := strconv.Atoi(number) // the settings have checked it
		clients.host, clients.number = host, cmp.Or(n, server.RANDOM_PORT)
	}
	leaf, ws, mqtt := &o.LeafNode, &o.Websocket, &o.MQTT
	ports := []port{
		clients,
		{"leaf nodes", leaf.Host, leaf.Port, guarded || leaf.Username != "" || leaf.Nkey != "" || len(leaf.Users) > 0 || verifies(leaf.TLSConfig), leaf.TLSConfig != nil},
		{"its cluster", o.Cluster.Host, o.Cluster.Port, o.Cluster.Username != "" || verifies(o.Cluster.TLSConfig), o.Cluster.TLSConfig != nil},
		{"gateways", o.Gateway.Host, o.Gateway.Port, o.Gateway.Username != "" || verifies(o.Gateway.TLSConfig), o.Gateway.TLSConfig != nil},
		{"WebSocket", ws.Host, ws.Port, (guarded || ws.Username != "" || ws.Token != "") && ws.NoAuthUser == "" || verifies(ws.TLSConfig), ws.TLSConfig != nil},
		{"MQTT", mqtt.Host, mqtt.Port, (guarded || mqtt.Username != "" || mqtt.Token != "") && mqtt.NoAuthUser == "" || verifies(mqtt.TLSConfig), mqtt.TLSConfig != nil},
	}
	if cmp.Or(o.HTTPPort, o.HTTPSPort, o.ProfPort) != 0 {
		monitored := o.HTTPPort == 0 && o.HTTPSPort == 0 || api.Loopback(cmp.Or(o.HTTPHost, clients.host))
		if !monitored || o.ProfPort != 0 && !api.Loopback(clients.host) {
			return errors.New("the embedded server's monitoring has no authentication, so it must listen on loopback")
		}
	}
	for _, p := range ports {
		where := fmt.Sprintf("the embedded server would listen for %s on %s, beyond loopback,", p.what, cmp.Or(p.host, "all addresses"))
		switch {
		case p.number == 0 || api.Loopback(p.host):
		case !p.guarded:
			return fmt.Errorf("%s with no authentication: set --nats-token, or users in the file of --nats-config", where)
		case !p.encrypted && !plainAllowed:
			return fmt.Errorf("%s without TLS: set --nats-cert and --nats-key, or tls in the file of --nats-config, or waive it with --nats-no-tls", where)
		}
	}
	return nil
}
