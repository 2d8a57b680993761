// Package rabbitmq delivers to a RabbitMQ exchange, and reads a RabbitMQ queue. It
// declares nothing at the broker, and knows no store, no link and no settings file.
//
//	address.go     what the URL says
//	connection.go  dialling, closing, and the causes of failures
//
// The source:
//
//	source.go         its settings, and how it spares a quorum queue's delivery limit
//	source_reader.go  storing deliveries, and acknowledging them
//	consumer.go       the subscription and its prefetch
//	gate.go           the bound on the bytes that are held
//	incoming.go       a delivery as a message
//	recent.go         the stored memory of IDs
package rabbitmq
