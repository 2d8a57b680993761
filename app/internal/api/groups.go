package api

// Groups answers GET /v1/groups.
type Groups struct {
	Groups []Group `json:"groups"`
}

// Group is a hub's group, with its members by name.
type Group struct {
	Name    string   `json:"name"`
	Members []string `json:"members"`
}

// Members is the body of POST /v1/groups/{group}/add and POST /v1/groups/{group}/remove.
type Members struct {
	Nodes []string `json:"nodes"`
}

// Regrouped answers those two with the group as it is now.
type Regrouped struct {
	Group
	// Warnings tell of names that may have been mistyped.
	Warnings []string `json:"warnings,omitempty"`
}
