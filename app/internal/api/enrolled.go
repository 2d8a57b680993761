package api

// PassedOver counts the commands that an enrolment keeps from a node, and that
// the node is not known to have read.
type PassedOver struct {
	ToNode int `json:"to_node"`
	ToAll  int `json:"to_all"`
	// MayHaveRun is how many of the two the node may have read after all.
	MayHaveRun int `json:"may_have_run"`
	// Partial means that the hub did not look at all commands, so there may be more.
	Partial bool `json:"partial,omitempty"`
}
