package kernel

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/iotest"
	"time"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/proptest"
)

func TestOnlyTheOldestTicketHasTheKernel(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		k := New(nil, nil, time.Hour)
		var tickets []*Ticket
		for _, n := range rapid.SliceOf(rapid.IntRange(0, 5)).Draw(t, "steps") {
			if n < len(tickets) {
				tickets[n].End()
				tickets = slices.Delete(tickets, n, n+1)
			} else {
				tickets = append(tickets, k.Queue())
			}
			for i, ticket := range tickets {
				has := false
				select {
				case <-ticket.first:
					has = true
				default:
				}
				if has != (i == 0) {
					t.Fatalf("turn %d of %d has the kernel: %v", i, len(tickets), has)
				}
			}
		}
	})
}

func TestMessagesAreBounded(t *testing.T) {
	frame := func(flags byte, n int) []byte {
		return append(binary.BigEndian.AppendUint64([]byte{flags | flagLong}, uint64(n)), make([]byte, n)...)
	}
	const half = maxMessage / 2
	for name, c := range map[string]struct {
		frames []byte
		want   error
	}{
		"short frames":           {[]byte{flagMore, 0, 0, 2, 0xff, 0xff}, nil},
		"two large messages":     {slices.Concat(frame(0, half), frame(0, half)), nil},
		"one in two large parts": {slices.Concat(frame(flagMore, half), frame(0, half)), errTooLarge},
		"only a huge header":     {binary.BigEndian.AppendUint64([]byte{flagLong}, 1<<63), errTooLarge},
	} {
		t.Run(name, func(t *testing.T) {
			sent := append(bytes.Repeat([]byte{0xff}, greetingSize), c.frames...)
			got, err := io.ReadAll(&boundedConn{in: bufio.NewReader(iotest.HalfReader(bytes.NewReader(sent))), left: greetingSize})
			if !errors.Is(err, c.want) || err == nil && !bytes.Equal(got, sent) {
				t.Errorf("read %d of %d bytes, with the error %v", len(got), len(sent), err)
			}
		})
	}
}

func TestOnlySignedMessagesAreRead(t *testing.T) {
	c := newClient()
	parts := [][]byte{[]byte(`{"msg_type":"status"}`), []byte(`{"msg_id":"cell"}`), []byte("{}"), []byte("{}")}
	signedBy := func(c *client) [][]byte {
		return append([][]byte{[]byte("topic"), []byte(delimiter), c.sign(parts)}, parts...)
	}
	if m, err := c.decode(signedBy(c)); err != nil || m.Type != "status" || m.parent != "cell" {
		t.Errorf("got %+v, %v", m, err)
	}
	for name, frames := range map[string][][]byte{"another key": signedBy(newClient()), "cut off": signedBy(c)[:6], "no delimiter": parts} {
		if _, err := c.decode(frames); err == nil {
			t.Errorf("%s: it was read", name)
		}
	}
}
