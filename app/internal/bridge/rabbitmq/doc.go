// Package rabbitmq delivers to a RabbitMQ exchange, and reads a RabbitMQ queue. It
// declares nothing at the broker, and knows no store, no link and no settings file.
//
//	address.go     what the URL says
//	connection.go  dialling, closing, and the causes of failures
package rabbitmq
