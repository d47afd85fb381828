package search

import "time"

// Settle makes x take every file for long unchanged, and so trust its stamp.
func (x *Index) Settle() {
	x.tree.Now = func() time.Time { return time.Now().Add(time.Hour) }
}
