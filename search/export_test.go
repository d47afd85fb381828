package search

import "time"

// TrustStamps makes the index treat every file as last changed long ago, so that
// it trusts the file's stamp.
func (ix *Index) TrustStamps() {
	ix.tree.Now = func() time.Time { return time.Now().Add(time.Hour) }
}
