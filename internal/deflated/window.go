package deflated

// window is what the next frame of one direction may refer to.
type window struct {
	preset string
	recent []byte // the end of the text of the deflated frames
	begun  bool   // the first frame has passed
}

// appendTo appends the dictionary of the next frame.
func (w *window) appendTo(b []byte) []byte { return append(append(b, w.preset...), w.recent...) }

// advance takes note of a frame. A stored one would only push out text that is
// of more use.
func (w *window) advance(text []byte, stored bool) {
	first := !w.begun
	w.begun = true
	if first || stored {
		return
	}
	if w.recent == nil {
		w.recent = make([]byte, 0, windowSize)
	}
	text = last(text, windowSize)
	w.recent = append(append(w.recent[:0], last(w.recent, windowSize-len(text))...), text...)
}

func last(b []byte, n int) []byte { return b[max(0, len(b)-n):] }
