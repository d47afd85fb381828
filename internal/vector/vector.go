// Package vector encodes embeddings and compares them by cosine.
//
// On the wire, an embedding is little-endian float32s, as OpenAI sends them. In a
// search index it has two compact forms. Its sketch, one bit for each dimension,
// is small enough to keep in memory and finds the candidates. Its values, one byte
// for each dimension, put those in order.
package vector

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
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

// A Vector is the direction of an embedding.
type Vector struct {
	Sketch []byte // the signs of its rotation
	Values []byte // signed, and scaled to fill the range
}

// Pack returns the compact forms of v, whose values must be finite.
func Pack(v []float32) Vector {
	v = scaled(v)
	rotated := rotate(v)
	p := Vector{Sketch: make([]byte, len(rotated)/8), Values: make([]byte, len(v))}
	for i, x := range v {
		p.Values[i] = byte(int8(math.Round(float64(x) * math.MaxInt8)))
	}
	for i, x := range rotated {
		p.Sketch[i/8] |= byte(math.Float32bits(x)>>31) << (i % 8)
	}
	return p
}

// scaled returns a copy of v whose largest magnitude is 1, unless v is all zeros.
func scaled(v []float32) []float32 {
	var largest float32 = math.SmallestNonzeroFloat32
	for _, x := range v {
		largest = max(largest, x, -x)
	}
	out := make([]float32, len(v))
	for i, x := range v {
		out[i] = x / largest
	}
	return out
}

// rotate applies a fixed random rotation: sign flips, then a Hadamard transform.
// That spreads any vector, however sparse, over all dimensions, so that every
// sign says as much about it. Few dimensions are repeated to give enough signs.
func rotate(v []float32) []float32 {
	const minBits = 512
	size := 1 << bits.Len(uint(len(v)-1))
	out := make([]float32, max(size, minBits))
	random := rand.NewPCG(1, 2)
	for block := out; len(block) > 0; block = block[size:] {
		for i, x := range v {
			block[i] = math.Float32frombits(math.Float32bits(x) ^ uint32(random.Uint64())<<31)
		}
		hadamard(block[:size])
	}
	return out
}

func hadamard(v []float32) {
	for half := 1; half < len(v); half *= 2 {
		for rest := v; len(rest) > 0; rest = rest[2*half:] {
			low, high := rest[:half], rest[half:2*half]
			for i := range low {
				low[i], high[i] = low[i]+high[i], low[i]-high[i]
			}
		}
	}
}

// A Query compares one embedding with many packed ones of the same dimension.
type Query struct {
	values []float32
	norm   float64
	sums   [][256]float32 // for each byte of a sketch, what each value of it adds
}

// NewQuery prepares v, whose values must be finite.
func NewQuery(v []float32) *Query {
	q := &Query{values: scaled(v)}
	for _, x := range q.values {
		q.norm += float64(x * x)
	}
	rotated := rotate(q.values)
	q.sums = make([][256]float32, len(rotated)/8)
	for i := range q.sums {
		sums, group := &q.sums[i], rotated[8*i:8*i+8]
		for _, x := range group {
			sums[0] += x
		}
		for b := uint(1); b < 256; b++ {
			sums[b] = sums[b&(b-1)] - 2*group[bits.TrailingZeros(b)]
		}
	}
	return q
}

// Estimate returns a number that rises, roughly, with the cosine.
func (q *Query) Estimate(sketch []byte) float32 {
	var a, b, c, d float32 // four sums, so that no addition waits for the last
	for sums := q.sums; len(sums) >= 4 && len(sketch) >= 4; sums, sketch = sums[4:], sketch[4:] {
		a += sums[0][sketch[0]]
		b += sums[1][sketch[1]]
		c += sums[2][sketch[2]]
		d += sums[3][sketch[3]]
	}
	return a + b + c + d
}

// Cosine returns the similarity, from -1 to 1. It is 0 if either side is all zeros.
func (q *Query) Cosine(values []byte) float32 {
	var dot, norm float32
	for i, b := range values {
		x := float32(int8(b))
		dot += x * q.values[i]
		norm += x * x
	}
	if dot == 0 {
		return 0
	}
	return dot / float32(math.Sqrt(float64(norm)*q.norm))
}
