// Package kafka is Kafka as a destination and as a source.
//
// Both reach a cluster in the same way:
//
//	address.go  what a URL says: brokers, TLS and the login
//	client.go   connections, and what their failures mean
package kafka
