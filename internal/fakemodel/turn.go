package fakemodel

import (
	"encoding/json"
	"io"
	"net/http"
)

// A Turn answers one request. Its request's context ends when the client
// leaves or the server closes.
type Turn func(w http.ResponseWriter, r *http.Request)

// Script answers with one call that executes script.
func Script(script string) Turn { return Reply{Calls: []Call{Execute(script)}}.Turn() }

// Say answers with text and no call.
func Say(text string) Turn { return Reply{Text: text}.Turn() }

// Status answers with exactly this response. The header may be nil.
func Status(code int, header http.Header, body string) Turn {
	return func(w http.ResponseWriter, _ *http.Request) {
		for name, values := range header {
			w.Header()[http.CanonicalHeaderKey(name)] = values
		}
		w.WriteHeader(code)
		_, _ = io.WriteString(w, body) // a client may leave early
	}
}

// SSE answers with raw as the whole event stream.
func SSE(raw string) Turn {
	return Status(http.StatusOK, http.Header{"Content-Type": {eventStream}}, raw)
}

// Stall sends nothing, until the client leaves or the server closes.
func Stall() Turn {
	return func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
}

// Refuse answers with an error in the services' format.
func Refuse(status int, code, message string) Turn {
	body := encode(map[string]map[string]string{"error": {"code": code, "message": message}})
	return Status(status, http.Header{"Content-Type": {"application/json"}}, body)
}

// Fail answers 200, and reports an error in the stream.
func Fail(code, message string) Turn {
	return func(w http.ResponseWriter, r *http.Request) {
		data := encode(map[string]map[string]string{"error": {"code": code, "message": message}})
		if r.URL.Path == responsesRoute {
			data = `{"type":"response.failed","response":` + data + `}`
		}
		SSE("data: "+data+"\n\n")(w, r)
	}
}

func refuse(message string) Turn {
	return Refuse(http.StatusBadRequest, "invalid_request_error", message)
}

// encode is for this package's own values, which always have a JSON form.
func encode[T any](value T) string {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(data)
}
