package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// fetch sends a leader a request for one topic. The error is that of the whole answer.
func (c *client) fetch(ctx context.Context, leader int32, req *kmsg.FetchRequest) (*kmsg.FetchResponse, error) {
	var sent kmsg.Request = req
	if req.Topics[0].TopicID == (topicID{}) {
		sent = fetchByName{req}
	}
	answer, err := c.kgo.Broker(int(leader)).Request(ctx, sent)
	if err != nil {
		return nil, err
	}
	resp, _ := answer.(*kmsg.FetchResponse)
	return resp, kerr.ErrorForCode(resp.ErrorCode)
}

// fetchByName holds a request to the last version that has the topic's name. A broker
// that is part of the way through an upgrade offers later ones, and gives its topics no IDs.
type fetchByName struct{ req *kmsg.FetchRequest }

func (f fetchByName) MaxVersion() int16 { return 12 }

func (f fetchByName) Key() int16                  { return f.req.Key() }
func (f fetchByName) SetVersion(v int16)          { f.req.SetVersion(v) }
func (f fetchByName) GetVersion() int16           { return f.req.GetVersion() }
func (f fetchByName) IsFlexible() bool            { return f.req.IsFlexible() }
func (f fetchByName) AppendTo(b []byte) []byte    { return f.req.AppendTo(b) }
func (f fetchByName) ReadFrom(b []byte) error     { return f.req.ReadFrom(b) }
func (f fetchByName) ResponseKind() kmsg.Response { return f.req.ResponseKind() }
