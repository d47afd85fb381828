package main

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/fakemodel"
)

const (
	// order starts every message to the model, and scriptsPerOrder is what one asks for.
	order           = "Count on: "
	scriptsPerOrder = 3

	thinkTime = 300 * time.Millisecond
)

//go:embed count.js
var countScript string

// A witness hands out scripts, and hears from each run of one.
type witness struct {
	*httptest.Server
	tokens atomic.Int64

	mu   sync.Mutex
	runs map[string]map[string]bool // by token
}

func startWitness() *witness {
	w := &witness{runs: map[string]map[string]bool{}}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /{token}/{run}", func(_ http.ResponseWriter, r *http.Request) {
		w.mu.Lock()
		defer w.mu.Unlock()
		token := r.PathValue("token")
		if w.runs[token] == nil {
			w.runs[token] = map[string]bool{}
		}
		w.runs[token][r.PathValue("run")] = true
	})
	w.Server = httptest.NewServer(mux)
	return w
}

// script returns one with a new token. They take from no time to 0.9 seconds.
func (w *witness) script() client.Script {
	n := w.tokens.Add(1)
	return client.Script{Script: countScript, Text: map[string]string{
		"witness": w.URL, "token": fmt.Sprint("t", n), "wait": strconv.FormatInt(n%4*300, 10),
	}}
}

// counts returns how often each token's script was heard from.
func (w *witness) counts() map[string]int {
	w.mu.Lock()
	defer w.mu.Unlock()
	counts := map[string]int{}
	for token, runs := range w.runs {
		counts[token] = len(runs)
	}
	return counts
}

// startModel starts a model that runs some scripts after the latest order, and ends.
func startModel(w *witness) *fakemodel.Server {
	return fakemodel.StartFunc(func(r fakemodel.Request) fakemodel.Turn {
		done := 0
		for _, m := range r.Messages {
			if m.Role == "user" && strings.Contains(m.Content, order) {
				done = 0
			} else if m.Role == "tool" {
				done++
			}
		}
		reply := fakemodel.Reply{Text: "Counted."}
		if done < scriptsPerOrder {
			arguments, _ := json.Marshal(w.script()) // strings always marshal
			reply = fakemodel.Reply{Calls: []fakemodel.Call{{Name: "execute", Arguments: string(arguments)}}}
		}
		turn := reply.Turn()
		return func(w http.ResponseWriter, r *http.Request) {
			if sleep(r.Context(), thinkTime) == nil {
				turn(w, r)
			}
		}
	})
}
