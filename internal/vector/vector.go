// Package vector owns the bytes of an embedding: little-endian float32s, as
// OpenAI sends them.
package vector

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
)

// width is the bytes of one number.
const width = 4

// Append adds the bytes of v to data.
func Append(data []byte, v []float32) []byte {
	data = slices.Grow(data, width*len(v))
	for _, x := range v {
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(x))
	}
	return data
}

// Parse reverses [Append].
func Parse(data []byte) ([]float32, error) {
	if len(data)%width != 0 {
		return nil, fmt.Errorf("%d bytes are not a whole number of float32s", len(data))
	}
	v := make([]float32, len(data)/width)
	for i := range v {
		v[i] = math.Float32frombits(binary.LittleEndian.Uint32(data[width*i:]))
	}
	return v, nil
}
