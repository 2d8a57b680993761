package main

// The four calls of edgepost's HTTP API that a consumer needs.

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"
)

var (
	client      = http.Client{Timeout: time.Minute}
	errNotFound = errors.New("not found")
)

type message struct {
	Lease   string `json:"lease"`
	Data    string `json:"data"`
	Attempt int    `json:"attempt"`
}

// claim waits a while for a route's next message. If this program dies with it,
// the lease runs out and the message comes again.
func claim(route string) (m message, found bool, err error) {
	var answer struct{ Messages []message }
	err = call(http.MethodPost, "/v1/inbox/"+route+"/claim?wait=30s&lease=5s", nil, &answer)
	if err != nil || len(answer.Messages) == 0 {
		return m, false, err
	}
	return answer.Messages[0], true, nil
}

// fail has a message tried again after a backoff, or makes it a dead letter.
func fail(route string, m message, cause error) error {
	request := map[string]any{"lease": m.Lease, "error": cause.Error(), "permanent": errors.Is(cause, errInvalid)}
	return call(http.MethodPost, "/v1/inbox/"+route+"/fail", request, nil)
}

// A tx gathers the body of POST /v1/tx, which commits all of it or nothing.
type tx struct {
	Check []check  `json:"check"`
	Set   []entry  `json:"set"`
	Done  []string `json:"done"`
}

type check struct {
	Key     string `json:"key"`
	Version uint64 `json:"version"`
}

type entry struct {
	Key   string `json:"key"`
	Value any    `json:"value"`
}

// get reads a key. The commit fails if another writer has changed it since.
func get[T any](t *tx, key string) (value T, found bool, err error) {
	var answer struct {
		Value   T
		Version uint64
	}
	err = call(http.MethodGet, "/v1/state/"+url.PathEscape(key), nil, &answer)
	if err != nil && !errors.Is(err, errNotFound) {
		return value, false, err
	}
	t.Check = append(t.Check, check{key, answer.Version})
	return answer.Value, err == nil, nil
}

func (t *tx) set(key string, value any) { t.Set = append(t.Set, entry{key, value}) }

func (t *tx) commit() error { return call(http.MethodPost, "/v1/tx", t, nil) }

// call sends a request as JSON and decodes the answer. Either may be nil.
func call(method, path string, request, answer any) error {
	var body bytes.Buffer
	if request != nil {
		if err := json.NewEncoder(&body).Encode(request); err != nil {
			return err
		}
	}
	req, err := http.NewRequest(method, *node+path, &body)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	switch {
	case err != nil:
		return err
	case resp.StatusCode == http.StatusNotFound:
		return fmt.Errorf("%s: %w", path, errNotFound)
	case resp.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s: %s", path, bytes.TrimSpace(text))
	case answer != nil:
		return json.Unmarshal(text, answer)
	}
	return nil
}
