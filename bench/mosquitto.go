package main

import (
	"crypto/rand"
	"fmt"
	"net"
	"os/exec"
	"strings"

	mqtt "github.com/eclipse/paho.mqtt.golang"

	"github.com/edgepost/edgepost/internal/testkit/testprog"
)

// The bridge is what a careful user would set up in a node's place: QoS 1 both
// ways, a session that outlasts a break, TLS, and a login like a node's. Its
// keepalive is just over the default of 60 s, which would race with a reading a
// minute and often add a ping to it.
const (
	centralConfig = `
listener %s 127.0.0.1
certfile %s
keyfile %s
`
	bridgeConfig = `
persistence true
persistence_location %s/
connection hub
address %s
bridge_cafile %s
cleansession false
keepalive_interval 62
remote_clientid n1
remote_username n1
remote_password %s
topic up/n1/# out 1
topic down/n1/# in 1
`
)

// trickleMosquitto sends through a local broker that is bridged to a central one.
func trickleMosquitto(t *trial, over path) trickler {
	cert, address := newCertificate(t), testprog.Address(t)
	central, _ := startMosquitto(t, fmt.Sprintf(centralConfig, port(t, address), cert.cert, cert.key))
	arrived, topic := &arrivals{t: t}, strings.ReplaceAll(fullSubject, ".", "/")
	awaitToken(t, central.Subscribe(topic, 1, func(_ mqtt.Client, m mqtt.Message) { arrived.add(subject, m.Payload(), "") }))

	link := over.proxy(t, address)
	_, through, _ := strings.Cut(link.URL(), "://")
	local, pid := startMosquitto(t, fmt.Sprintf(bridgeConfig, t.TempDir(), through, cert.authority, rand.Text()))
	return trickler{link: link, arrived: arrived, pid: pid, send: func(data []byte) { awaitToken(t, local.Publish(topic, 1, false, data)) }}
}

// startMosquitto returns a client of the new broker, and the broker's process.
func startMosquitto(t *trial, config string) (client mqtt.Client, pid int) {
	program, err := findMosquitto()
	t.check(err)
	address := testprog.Address(t)
	// Started by root, it would otherwise become a user who cannot read its files.
	config = fmt.Sprintf("user root\nallow_anonymous true\nlistener %s 127.0.0.1\n%s", port(t, address), config)
	cmd := exec.Command(program, "-c", t.file([]byte(config)))
	t.spawn(cmd)
	client = mqtt.NewClient(mqtt.NewClientOptions().AddBroker("tcp://" + address))
	until(func() bool {
		token := client.Connect()
		token.Wait()
		return token.Error() == nil
	})
	return client, cmd.Process.Pid
}

func awaitToken(t *trial, token mqtt.Token) {
	token.Wait()
	t.check(token.Error())
}

func port(t *trial, address string) string {
	_, port, err := net.SplitHostPort(address)
	t.check(err)
	return port
}
