package search

import "time"

// TrustStamps makes x take every file for long unchanged, and so trust its stamp.
func (ix *Index) TrustStamps() {
	ix.tree.Now = func() time.Time { return time.Now().Add(time.Hour) }
}
