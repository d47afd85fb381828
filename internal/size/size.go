// Package size names amounts of bytes.
package size

import "github.com/docker/go-units"

// Binary units.
const (
	KiB = 1 << 10
	MiB = 1 << 20
	GiB = 1 << 30
)

// Format returns n for people to read, such as "32 KiB".
func Format(n int64) string {
	return units.CustomSize("%.4g %s", float64(n), KiB, []string{"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"})
}
