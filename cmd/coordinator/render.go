package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"iter"

	"github.com/berth/berth/coordinator"
)

// A renderer shows events, and does nothing else.
type renderer interface {
	Show(coordinator.Event)

	// Err returns the first failure to write.
	Err() error
	Close() error
}

// render shows events until they end or nobody can see them, and returns the last.
func render(events iter.Seq2[coordinator.Event, error], r renderer) (last coordinator.Event, err error) {
	for event, eventErr := range events {
		if err = eventErr; err != nil {
			break
		}
		last = event
		if r.Show(event); r.Err() != nil {
			break
		}
	}
	if closeErr := r.Close(); closeErr != nil {
		return last, cmp.Or(err, fmt.Errorf("show the session: %w", closeErr))
	}
	return last, err
}

// jsonLines writes one event a line.
type jsonLines struct {
	enc *json.Encoder
	err error
}

func newJSONLines(w io.Writer) *jsonLines { return &jsonLines{enc: newEncoder(w)} }

func (j *jsonLines) Show(event coordinator.Event) { j.err = cmp.Or(j.err, j.enc.Encode(event)) }
func (j *jsonLines) Err() error                   { return j.err }
func (j *jsonLines) Close() error                 { return j.err }

func newEncoder(w io.Writer) *json.Encoder {
	enc := json.NewEncoder(w)
	enc.SetEscapeHTML(false)
	return enc
}
