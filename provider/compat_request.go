package provider

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/openai/openai-go/v3"

	"github.com/berth/berth/internal/plain"
)

// Strict servers refuse a whole history over one entry that a model got wrong,
// on every later turn. Such entries are sent in a form that they take.
const (
	emptyReply  = "(no reply)"
	emptyName   = "unnamed"
	maxToolName = 64
)

var notInToolName = regexp.MustCompile(`[^a-zA-Z0-9_-]`)

func chatParams(model string, req Request) (openai.ChatCompletionNewParams, error) {
	params := openai.ChatCompletionNewParams{
		Model:         model,
		StreamOptions: openai.ChatCompletionStreamOptionsParam{IncludeUsage: openai.Bool(true)},
	}
	params.SetExtraFields(map[string]any{"stream": true})
	if req.System != "" {
		params.Messages = append(params.Messages, openai.SystemMessage(req.System))
	}
	var images []openai.ChatCompletionContentPartUnionParam
	for i, m := range req.Messages {
		switch m.Role {
		case RoleUser:
			params.Messages = append(params.Messages, openai.UserMessage(m.Text))
		case RoleTool:
			params.Messages = append(params.Messages, openai.ToolMessage(m.Text, m.CallID))
			images = append(images, imageParts(m)...)
			// Nothing may come between the results of one turn's calls.
			if last := i+1 == len(req.Messages) || req.Messages[i+1].Role != RoleTool; last && len(images) > 0 {
				params.Messages = append(params.Messages, openai.UserMessage(images))
				images = nil
			}
		case RoleAssistant:
			params.Messages = append(params.Messages, assistantParam(model, m))
		default:
			return params, fmt.Errorf("message %d has the unknown role %q", i, m.Role)
		}
	}
	for _, tool := range req.Tools {
		function := openai.FunctionDefinitionParam{Name: tool.Name, Description: openai.String(tool.Description)}
		if len(tool.Parameters) > 0 {
			if !json.Valid(tool.Parameters) {
				return params, fmt.Errorf("the parameters of tool %q are not JSON", tool.Name)
			}
			// The SDK's map would sort the properties, and models write them in order.
			function.SetExtraFields(map[string]any{"parameters": tool.Parameters})
		}
		params.Tools = append(params.Tools, openai.ChatCompletionFunctionTool(function))
	}
	return params, nil
}

func assistantParam(model string, m Message) openai.ChatCompletionMessageParamUnion {
	var param openai.ChatCompletionAssistantMessageParam
	if strings.TrimSpace(m.Text) != "" {
		param.Content.OfString = openai.String(m.Text)
	} else if len(m.Calls) == 0 {
		param.Content.OfString = openai.String(emptyReply)
	}
	param.SetExtraFields(replayFields(model, m.Replay))
	for _, c := range m.Calls {
		call := openai.ChatCompletionMessageFunctionToolCallParam{ID: c.ID}
		call.Function.Name = cmp.Or(plain.Head(notInToolName.ReplaceAllString(c.Name, "_"), maxToolName), emptyName)
		call.Function.Arguments = objectArguments(c.Arguments)
		call.SetExtraFields(replayFields(model, c.Replay))
		param.ToolCalls = append(param.ToolCalls, openai.ChatCompletionMessageToolCallUnionParam{OfFunction: &call})
	}
	return openai.ChatCompletionMessageParamUnion{OfAssistant: &param}
}

// objectArguments returns a JSON object that still shows the model what it wrote.
func objectArguments(arguments string) string {
	switch {
	case strings.TrimSpace(arguments) == "":
		return "{}"
	case opensObject(arguments) && json.Valid([]byte(arguments)):
		return arguments
	}
	return string(mustJSON(map[string]string{"invalid_arguments": arguments}))
}

// chatReplay is the form of this provider's Replay values: fields to send back,
// and who sent them. Another model would refuse the fields or their signatures.
type chatReplay struct {
	Provider string                     `json:"provider"`
	Model    string                     `json:"model"`
	Fields   map[string]json.RawMessage `json:"fields"`
}

// newReplay keeps the fields that have a value, and is nil if none has.
func newReplay(model string, fields map[string]json.RawMessage) json.RawMessage {
	replay := chatReplay{Provider: compatName, Model: model, Fields: map[string]json.RawMessage{}}
	for name, value := range fields {
		if isSet(value) {
			replay.Fields[name] = value
		}
	}
	if len(replay.Fields) == 0 {
		return nil
	}
	return mustJSON(replay)
}

func replayFields(model string, raw json.RawMessage) map[string]any {
	var replay chatReplay
	if json.Unmarshal(raw, &replay) != nil || replay.Provider != compatName || replay.Model != model {
		return nil
	}
	fields := map[string]any{}
	for name, value := range replay.Fields {
		fields[name] = value
	}
	return fields
}
