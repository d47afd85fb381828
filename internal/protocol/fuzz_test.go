package protocol

import (
	"bytes"
	"testing"
)

// FuzzAssembler checks that nothing a runner has sent keeps a whole message from
// arriving, or makes the assembler hold more than one message may.
func FuzzAssembler(f *testing.F) {
	f.Add([]byte("\x00\x02a|\x01\x02b"), []byte(`{"hello":true}`))
	f.Add([]byte("\x00\xffa|\x00\x00|\x01"), []byte{})
	f.Fuzz(func(t *testing.T, noise, message []byte) {
		var a assembler
		for chunk := range bytes.SplitSeq(noise, []byte("|")) {
			a.add(chunk)
			if len(a.data) > maxChunks*chunkSize {
				t.Fatalf("it holds %d bytes", len(a.data))
			}
		}
		message = message[:min(len(message), chunkSize)]
		if got := a.add(append([]byte{0, 1}, message...)); !bytes.Equal(got, message) {
			t.Errorf("got %q, want %q", got, message)
		}
	})
}
