package provider

import (
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/fakemodel"
)

// plots has two turns with images, the first of them with three calls.
func plots() Request {
	return Request{Messages: []Message{
		{Role: RoleAssistant, Calls: []Call{{ID: "a"}, {ID: "b"}, {ID: "c"}}},
		{Role: RoleTool, CallID: "a", Text: "one", Images: []Image{{MediaType: "image/png", Data: []byte("1")}}},
		{Role: RoleTool, CallID: "b", Text: "two", Images: []Image{{MediaType: "image/gif", Data: []byte("2")}}},
		{Role: RoleTool, CallID: "c", Text: "none"},
		{Role: RoleAssistant, Calls: []Call{{ID: "d"}}},
		{Role: RoleTool, CallID: "d", Text: "three", Images: []Image{{MediaType: "image/jpeg", Data: []byte("3")}}},
	}}
}

func TestImagesFollowTheResults(t *testing.T) {
	p, server := serve(t, Config{}, fakemodel.Say("ok"))
	complete(t.Context(), t, p, plots())
	var got []string
	for _, m := range server.Requests()[0].Messages {
		got = append(got, strings.Join(append([]string{m.Role}, m.Images...), " "))
	}
	want := []string{
		"assistant", "tool", "tool", "tool", "user data:image/png;base64,MQ== data:image/gif;base64,Mg==",
		"assistant", "tool", "user data:image/jpeg;base64,Mw==",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestRefusedImages(t *testing.T) {
	ok := fakemodel.Say("ok")
	no := func(status int) fakemodel.Turn { return fakemodel.Status(status, nil, "no") }
	for _, tt := range []struct {
		name  string
		turns []fakemodel.Turn // for the first of two calls
		fails bool
		sent  string // for each request, whether it had images or the note
	}{
		{"accepted", []fakemodel.Turn{ok}, false, "images images"},
		{"a bad request", []fakemodel.Turn{no(http.StatusBadRequest), ok}, false, "images note note"},
		{"no route for them", []fakemodel.Turn{no(http.StatusNotFound), ok}, false, "images note note"},
		{
			"a local server", []fakemodel.Turn{fakemodel.Status(http.StatusInternalServerError, nil, "image input is not supported"), ok},
			false, "images note note",
		},
		{"another cause", []fakemodel.Turn{no(http.StatusBadRequest), no(http.StatusBadRequest)}, true, "images note images"},
		{"a bad key", []fakemodel.Turn{no(http.StatusUnauthorized)}, true, "images images"},
		{"a rate limit", []fakemodel.Turn{no(http.StatusTooManyRequests)}, true, "images images"},
		{"an outage", []fakemodel.Turn{no(http.StatusBadGateway)}, true, "images images"},
		{"a broken stream", []fakemodel.Turn{fakemodel.SSE(say("o"))}, true, "images images"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			p, server := serve(t, Config{}, append(tt.turns, ok)...)
			req := plots()
			if _, err := p.Complete(t.Context(), req, nil); (err != nil) != tt.fails {
				t.Errorf("got error %v, want one: %v", err, tt.fails)
			}
			complete(t.Context(), t, p, req)
			var sent []string
			for _, r := range server.Requests() {
				if slices.ContainsFunc(r.Messages, func(m fakemodel.Message) bool { return len(m.Images) > 0 }) {
					sent = append(sent, "images")
				}
				if r.Messages[1].Content == "one\n"+imagesLeftOut {
					sent = append(sent, "note")
				}
			}
			if got := strings.Join(sent, " "); got != tt.sent {
				t.Errorf("sent %q, want %q", got, tt.sent)
			}
			if !reflect.DeepEqual(req, plots()) {
				t.Errorf("the caller's request was changed to %+v", req)
			}
		})
	}
}
