// Package rabbitmq delivers to a RabbitMQ exchange, and reads a RabbitMQ queue. It
// declares nothing at the broker, and knows no store, no link and no settings file.
//
//	address.go     what the URL says
//	connection.go  dialling, closing, and the causes of failures
//	stream.go      what lies between the client and its socket
//
// The source:
//
//	source.go         its settings, and how it spares a quorum queue's delivery limit
//	source_reader.go  storing deliveries, and acknowledging them
//	consumer.go       the subscription and its prefetch
//	gate.go           the bound on the bytes that are held
//	incoming.go       a delivery as a message
//	sieve.go          which deliveries are repeats
//	recent.go         the stored memory of IDs
//
// The destination:
//
//	destination.go     what lasts from one batch to the next
//	publish_batch.go   which messages of a batch may go together, and their outcomes
//	publish_pace.go    how many may
//	publish_routed.go  the routing keys that a queue is known to take
//	publisher.go       the connection, its channel and its alarms
//	publish_round.go   publishing messages together, and the broker's verdicts on them
//	outgoing.go        a message's routing key, properties and headers
package rabbitmq
