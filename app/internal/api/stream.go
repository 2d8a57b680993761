package api

import "github.com/edgepost/edgepost/app"

// Streams answers GET /v1/streams.
type Streams struct {
	Streams []Stream `json:"streams"`
}

// Stream says how full a stream is, and who fills it.
type Stream struct {
	app.Stream
	// Nodes has the largest first, and is empty if they are not known.
	Nodes []StreamNode `json:"nodes,omitempty"`
}

// StreamNode is one node's part of a stream.
type StreamNode struct {
	Name     string `json:"name"`
	Messages uint64 `json:"messages"`
	Bytes    int64  `json:"bytes"`
	// Held is true while the node waits for room in its share.
	Held bool `json:"held,omitempty"`
}
