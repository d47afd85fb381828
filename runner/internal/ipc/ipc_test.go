package ipc

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/execution"
	"github.com/berth/berth/internal/proptest"
	"github.com/berth/berth/internal/protocol"
)

var messages = rapid.Custom(func(t *rapid.T) Message {
	text, n := rapid.String().Draw(t, "text"), rapid.Int().Draw(t, "n")
	m := rapid.SampledFrom([]Message{
		{},
		{Start: &Start{Job: protocol.Job{Script: text, Text: map[string]string{text: text}}}},
		{Call: &Call{ID: n, Helper: text, Args: []byte("[1]")}},
		{Reply: &Reply{ID: n, Error: text, ExitCode: n}},
		{Done: &Done{Status: execution.StatusError, Retire: true}},
	}).Draw(t, "kind")
	m.Body = append([]byte{}, rapid.SliceOf(rapid.Byte()).Draw(t, "body")...)
	return m
})

func TestStreamThatEndsAnywhere(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		sent := rapid.SliceOfN(messages, 0, 4).Draw(t, "messages")
		var wire bytes.Buffer
		sender, ends := NewConn(nil, &wire), []int{0}
		for _, m := range sent {
			if err := sender.Send(m); err != nil {
				t.Fatal(err)
			}
			ends = append(ends, wire.Len())
		}
		for end := range wire.Len() + 1 {
			receiver, i := NewConn(iotest.HalfReader(bytes.NewReader(wire.Bytes()[:end])), nil), 0
			for ; i < len(sent) && ends[i+1] <= end; i++ {
				if got, err := receiver.Receive(); err != nil || !reflect.DeepEqual(got, sent[i]) {
					t.Fatalf("got %+v, %v; want %+v", got, err, sent[i])
				}
			}
			want := io.ErrUnexpectedEOF
			if ends[i] == end {
				want = io.EOF
			}
			if _, err := receiver.Receive(); !errors.Is(err, want) {
				t.Fatalf("%d bytes into a message: got %v, want %v", end-ends[i], err, want)
			}
		}
	})
}

func TestGarbageIsRefused(t *testing.T) {
	for wire, want := range map[string]string{
		"some stray text":                   "too long",
		"\x00\x00\x00\x02\xff\xff\xff\xff":  "too long",
		"\x00\x00\x00\x01\x00\x00\x00\x00{": "decode",
	} {
		if _, err := NewConn(strings.NewReader(wire), nil).Receive(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", wire, err, want)
		}
	}
}

func TestConcurrentSendsStayWhole(t *testing.T) {
	var wire bytes.Buffer
	var senders sync.WaitGroup
	conn := NewConn(&wire, &wire)
	for i := range byte(MaxCalls) {
		senders.Go(func() { _ = conn.Send(Message{Body: bytes.Repeat([]byte{i}, MaxPrint)}) })
	}
	senders.Wait()
	for range MaxCalls {
		if m, err := conn.Receive(); err != nil || bytes.Count(m.Body, m.Body[:1]) != MaxPrint {
			t.Fatalf("a message is mixed with another (%v)", err)
		}
	}
}

// FuzzReceive checks that a message that is accepted can be sent on, with the same body.
func FuzzReceive(f *testing.F) {
	f.Add([]byte(`{"call":{"id":1,"helper":"bash","args":["ls"]}}`), []byte("body"), uint8(0))
	f.Add([]byte(`{"done":{"status":"ok"},"reply":{"value":null}}`), []byte{}, uint8(3))
	f.Fuzz(func(t *testing.T, head, body []byte, missing uint8) {
		frame := binary.BigEndian.AppendUint32(nil, uint32(len(head)))
		frame = binary.BigEndian.AppendUint32(frame, uint32(len(body))+uint32(missing))
		stream := bytes.NewBuffer(append(append(frame, head...), body...))
		conn := NewConn(stream, stream)
		m, err := conn.Receive()
		if err != nil {
			return
		}
		if missing > 0 || !bytes.Equal(m.Body, body) {
			t.Fatalf("got the body %q with %d bytes missing", m.Body, missing)
		}
		if err := conn.Send(m); err != nil {
			t.Fatal(err)
		}
		if again, err := conn.Receive(); err != nil || !bytes.Equal(again.Body, body) {
			t.Errorf("sent on, it has the body %q, %v", again.Body, err)
		}
	})
}
