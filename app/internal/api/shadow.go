package api

import "encoding/json"

// Values are a shadow's values by key. In a request, null removes its key.
type Values map[string]json.RawMessage

// Desire changes a target's desired values, on a hub. It has either Key and Value, or Values.
type Desire struct {
	// Target is a node, a group or "all".
	Target string          `json:"target"`
	Key    string          `json:"key,omitempty"`
	Value  json.RawMessage `json:"value,omitempty"`
	Values Values          `json:"values,omitzero"`
	// Replace goes with Values. It removes each key of the target that the transaction does not give.
	Replace bool `json:"replace,omitempty"`
}

// Report changes a node's reported values. It has either Key and Value, or Values.
type Report struct {
	Key    string          `json:"key,omitempty"`
	Value  json.RawMessage `json:"value,omitempty"`
	Values Values          `json:"values,omitzero"`
}

// Shadow answers GET /v1/shadow and GET /v1/shadow/{node}.
type Shadow struct {
	Desired  Values `json:"desired"`
	Reported Values `json:"reported"`
	// From has the target that each desired value comes from. Only a hub knows that.
	From map[string]string `json:"from,omitzero"`
	// Revision changes with either half.
	Revision string `json:"revision"`
	// Next is the "after" of the next page, and empty on the last.
	Next string `json:"next,omitempty"`
	// Warnings say that a hub knows no such node or group.
	Warnings []string `json:"warnings,omitempty"`
}

// Targets answers GET /v1/fleet/targets.
type Targets struct {
	Targets []Target `json:"targets"`
}

// Target is a name for which values are desired.
type Target struct {
	Name  string `json:"name"`
	Keys  int    `json:"keys"`
	Bytes int64  `json:"bytes"`
}

// Drift answers GET /v1/fleet/drift.
type Drift struct {
	Nodes []DriftingNode `json:"nodes"`
}

// DriftingNode is a node that is not as the hub desires.
type DriftingNode struct {
	Node string `json:"node"`
	// Lags is set until it has confirmed the latest desired values.
	Lags bool `json:"lags"`
	// Unsupported is set if its release or its program has no shadows.
	Unsupported bool `json:"unsupported"`
	// Stalled says why its values do not move.
	Stalled string `json:"stalled,omitempty"`
	// Differing counts the desired keys for which it reports another value, and
	// Differences has the first few.
	Differing   int          `json:"differing"`
	Differences []Difference `json:"differences,omitempty"`
}

// Difference is a key whose reported value is not the desired one.
type Difference struct {
	Key      string          `json:"key"`
	Desired  json.RawMessage `json:"desired"`
	Reported json.RawMessage `json:"reported"`
}

// ShadowStatus is the part of a [Status] that is about shadows.
type ShadowStatus struct {
	Desired  ShadowHalf `json:"desired"`
	Reported ShadowHalf `json:"reported"`
	// Drift is nil on a node.
	Drift *DriftTotals `json:"drift,omitempty"`
}

// ShadowHalf describes the desired or the reported values. Its fields are those of shadow.Half.
type ShadowHalf struct {
	Keys    int    `json:"keys"`
	Bytes   int64  `json:"bytes"`
	Quota   int64  `json:"quota"`
	Waiting bool   `json:"waiting"`
	Stalled string `json:"stalled,omitempty"`
}

// DriftTotals count a hub's nodes. One node may count in several.
type DriftTotals struct {
	Lagging     int `json:"lagging"`
	Disagreeing int `json:"disagreeing"`
	Stalled     int `json:"stalled"`
	Unsupported int `json:"unsupported"`
}
