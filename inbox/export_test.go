package inbox

// SetMaxRanges lowers the cap on a route's ranges of IDs.
func (in *Inbox[Tx]) SetMaxRanges(n uint64) { in.env.maxRanges = n }
