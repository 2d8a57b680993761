package daemon

import (
	"context"
	"fmt"

	"github.com/edgepost/edgepost/app/internal/mqtt"
)

func (d *daemon[Tx]) addMQTT() error {
	s := d.settings
	if len(s.MQTTTopics) == 0 {
		return nil
	}
	bridge, err := mqtt.New(d.db, d.node, mqtt.Options{
		Broker: string(s.MQTTBroker), Topics: s.MQTTTopics, Prefix: s.MQTTPrefix, ClientID: s.MQTTClientID,
		Username: s.MQTTUser, Password: string(s.MQTTPassword),
		CAFile: string(s.MQTTCA), CertFile: string(s.MQTTCert), KeyFile: string(s.MQTTKey),
		AllowPlaintext: s.MQTTNoTLS, MaxMessageSize: int64(s.MaxMessageSize), Logger: d.log,
	})
	if err != nil {
		return err
	}
	d.announceMQTT = bridge.Await
	d.proc.parts = append(d.proc.parts, bridge.Run)
	d.proc.collectors = append(d.proc.collectors, bridge.Collector())
	d.proc.reloader.add(reloadable{bridge.Reload, func() []validity {
		return append(chainValidity("mqtt-cert", s.MQTTCert), authorityValidity("mqtt-ca", readOrNothing(s.MQTTCA))...)
	}})
	d.proc.warnFrom("mqtt", func(context.Context) []string {
		s := bridge.Status()
		if s.Error != "" {
			return append(s.Warnings, fmt.Sprintf("Nothing comes from the MQTT broker at %s: %s", s.Broker, s.Error))
		}
		return s.Warnings
	})
	return nil
}
