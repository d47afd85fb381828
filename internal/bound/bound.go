// Package bound owns the bounds that a runner keeps to and a coordinator checks
// again. Users set none of them, so they are not part of package bus.
package bound

import "github.com/berth/berth/internal/size"

// These are upper bounds.
const (
	// Images is how many pictures a job's result carries, of ImageSize bytes each.
	Images    = 4
	ImageSize = 2 * size.MiB

	// TransferChunk is the data in one step of a transfer.
	TransferChunk = 360 * size.KiB

	// EmbedTexts is how many texts one call may embed, of EmbedBytes in all.
	EmbedTexts = 256
	EmbedBytes = size.MiB

	// Dimension is how many numbers a vector has.
	Dimension = 16384
)
