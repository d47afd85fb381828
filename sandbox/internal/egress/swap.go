package egress

import (
	"bytes"
	"errors"
	"io"
	"slices"
)

const swapBufferBytes = 32 << 10

// A swap replaces from, which isn't empty, with to.
type swap struct{ from, to []byte }

// swaps replace the leftmost match, and there the longest, in a single pass.
// They are ordered longest first.
type swaps []swap

// with returns a copy of ss with one more swap.
func (ss swaps) with(from, to string) swaps {
	ss = append(slices.Clone(ss), swap{[]byte(from), []byte(to)})
	slices.SortStableFunc(ss, func(a, b swap) int { return len(b.from) - len(a.from) })
	return ss
}

func (ss swaps) replace(text string) string {
	var out bytes.Buffer
	ss.apply(&out, []byte(text), true)
	return out.String()
}

// apply writes text to out, replaced. Unless text is final, it stops where a
// match may have begun, and returns the rest.
func (ss swaps) apply(out *bytes.Buffer, text []byte, final bool) (rest []byte) {
	next := make([]int, len(ss)) // where each swap next matches, once known
	for i := range next {
		next[i] = -1
	}
	for done := 0; ; {
		at, first := len(text), swap{}
		for i, s := range ss {
			if next[i] < done {
				next[i] = done + s.index(text[done:], final)
			}
			if next[i] < at {
				at, first = next[i], s
			}
		}
		out.Write(text[done:at])
		if done = at + len(first.from); at == len(text) || done > len(text) {
			return text[at:]
		}
		out.Write(first.to)
	}
}

// index returns where s first matches in text, or len(text). Unless text is
// final, a match may run past its end.
func (s swap) index(text []byte, final bool) int {
	if i := bytes.Index(text, s.from); i >= 0 {
		return i
	}
	if !final {
		for i := max(0, len(text)-len(s.from)+1); i < len(text); i++ {
			if bytes.HasPrefix(s.from, text[i:]) {
				return i
			}
		}
	}
	return len(text)
}

// A swapReader applies swaps to a stream. It holds back only bytes that may
// begin a match, and drops them if the stream breaks.
type swapReader struct {
	src   io.Reader
	swaps swaps
	held  []byte // shorter than the longest match
	out   bytes.Buffer
	err   error
}

func newSwapReader(src io.Reader, ss swaps) *swapReader { return &swapReader{src: src, swaps: ss} }

func (r *swapReader) Read(b []byte) (int, error) {
	for r.out.Len() == 0 {
		if r.err != nil {
			return 0, r.err
		}
		text := slices.Grow(r.held, swapBufferBytes)
		var n int
		n, r.err = r.src.Read(text[len(text):cap(text)])
		rest := r.swaps.apply(&r.out, text[:len(text)+n], errors.Is(r.err, io.EOF))
		r.held = text[:copy(text[:len(rest)], rest)]
	}
	return r.out.Read(b)
}
