package fakemodel

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
)

// A Request is what a client sent.
type Request struct {
	Header   http.Header
	Body     []byte
	Model    string
	Messages []Message // the system message included
	Tools    []Tool
	Options  Options
}

// Options are a request's settings. Those that its API lacks are zero.
type Options struct {
	Stream          bool     `json:"stream"`
	Store           *bool    `json:"store"`
	Instructions    string   `json:"instructions"`
	MaxOutputTokens *int     `json:"max_output_tokens"`
	Include         []string `json:"include"`
	CacheKey        string   `json:"prompt_cache_key"`
	Effort          string   `json:"reasoning_effort"`
	Summary         string   `json:"-"`
}

// A Message is one entry of a request's history.
type Message struct {
	Role       string
	Content    string   // its text, or all its text parts
	Reasoning  string   // what was sent back of a reply's
	Images     []string // the URLs of its image parts
	ToolCallID string
	ToolCalls  []Call
}

// A Tool is a function that a request offers.
type Tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters"`
}

// content is a string or a list of parts.
type content struct {
	text   string
	images []string
}

func (c *content) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, &c.text)
	}
	var parts []struct {
		Type  string          `json:"type"`
		Text  string          `json:"text"`
		Image json.RawMessage `json:"image_url"`
	}
	if err := json.Unmarshal(data, &parts); err != nil {
		return err
	}
	for _, part := range parts {
		c.text += part.Text
		var image struct {
			URL string `json:"url"`
		}
		switch part.Type { // a missing URL is recorded as empty
		case "image_url":
			_ = json.Unmarshal(part.Image, &image)
			c.images = append(c.images, image.URL)
		case "input_image":
			_ = json.Unmarshal(part.Image, &image.URL)
			c.images = append(c.images, image.URL)
		}
	}
	return nil
}

// parseChatRequest returns as much as it could read, even with an error.
func parseChatRequest(header http.Header, body []byte) (Request, error) {
	var wire struct {
		Options
		Model    string `json:"model"`
		Messages []struct {
			Role       string     `json:"role"`
			Content    content    `json:"content"`
			Reasoning  string     `json:"reasoning_content"`
			ToolCallID string     `json:"tool_call_id"`
			ToolCalls  []toolCall `json:"tool_calls"`
		} `json:"messages"`
		Tools []struct {
			Function Tool `json:"function"`
		} `json:"tools"`
	}
	req := Request{Header: header, Body: body}
	if err := json.Unmarshal(body, &wire); err != nil {
		return req, fmt.Errorf("parse the request: %w", err)
	}
	req.Model, req.Options = wire.Model, wire.Options
	for _, m := range wire.Messages {
		message := Message{Role: m.Role, Content: m.Content.text, Reasoning: m.Reasoning, Images: m.Content.images, ToolCallID: m.ToolCallID}
		for _, c := range m.ToolCalls {
			message.ToolCalls = append(message.ToolCalls, Call{ID: c.ID, Name: c.Function.Name, Arguments: c.Function.Arguments})
		}
		req.Messages = append(req.Messages, message)
	}
	for _, t := range wire.Tools {
		req.Tools = append(req.Tools, t.Function)
	}
	for i, m := range req.Messages {
		if len(m.Images) > 0 && m.Role != "user" {
			return req, fmt.Errorf("messages[%d] has images, which only a user message may have", i)
		}
	}
	return req, checkPairs(req.Messages)
}

// checkPairs requires one result for each call, before any other message.
func checkPairs(messages []Message) error {
	var waiting []string
	for i, m := range messages {
		if m.Role == "tool" {
			at := slices.Index(waiting, m.ToolCallID)
			if at < 0 {
				return fmt.Errorf("messages[%d] answers tool call %q, which awaits no result", i, m.ToolCallID)
			}
			waiting = slices.Delete(waiting, at, at+1)
			continue
		}
		if len(waiting) > 0 {
			break
		}
		for _, c := range m.ToolCalls {
			if c.ID == "" || slices.Contains(waiting, c.ID) {
				return fmt.Errorf("messages[%d] has an empty or repeated tool call id %q", i, c.ID)
			}
			waiting = append(waiting, c.ID)
		}
	}
	if len(waiting) > 0 {
		return fmt.Errorf("tool call %q has no result directly after it", waiting[0])
	}
	return nil
}
