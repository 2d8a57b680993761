// Package deflated is the compressed stream between a node and its hub's gate,
// which runs inside TLS once both have agreed on [Protocol]. It must not parse
// what it carries. docs/reference/formats.md has the format.
//
// Each write becomes frames, and each frame is deflated against a preset text
// and the window: the latest text of its direction. So a message that is much
// like the last costs little, yet nothing waits for more to come. The large
// state of deflate is pooled, and an idle connection holds only its two windows.
//
// The first frame of each direction stays out of the window. It holds the login,
// which the sizes of later frames must not give away.
package deflated
