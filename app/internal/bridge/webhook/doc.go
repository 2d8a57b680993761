// Package webhook is the destination that posts each message to a URL, at least once,
// signed as Standard Webhooks (standardwebhooks.com) asks.
//
// A batch is split into queues, of which several have a request out at once (batch.go).
// Each request carries one message (request.go), and its answer is a success, an outage
// or that message's own failure (answer.go).
//
// The URL's path and query may be the secret. So errors name only its host, and all
// text that comes from the receiver passes through a redactor, since servers echo requests.
package webhook
