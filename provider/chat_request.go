package provider

import (
	"encoding/json"
	"maps"
	"strings"

	"github.com/openai/openai-go/v3"
)

func chatParams(a *attempt) openai.ChatCompletionNewParams {
	req := a.Request
	params := openai.ChatCompletionNewParams{
		Model:           a.model,
		ReasoningEffort: openai.ReasoningEffort(a.effort),
		StreamOptions:   openai.ChatCompletionStreamOptionsParam{IncludeUsage: openai.Bool(true)},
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
			params.Messages = append(params.Messages, assistantParam(&a.endpoint, m))
		}
	}
	for _, tool := range req.Tools {
		function := openai.FunctionDefinitionParam{Name: tool.Name, Description: openai.String(tool.Description)}
		if len(tool.Parameters) > 0 {
			// The SDK's map would sort the properties, and models write them in order.
			function.SetExtraFields(map[string]any{"parameters": tool.Parameters})
		}
		params.Tools = append(params.Tools, openai.ChatCompletionFunctionTool(function))
	}
	return params
}

func assistantParam(e *endpoint, m Message) openai.ChatCompletionMessageParamUnion {
	var param openai.ChatCompletionAssistantMessageParam
	if strings.TrimSpace(m.Text) != "" {
		param.Content.OfString = openai.String(m.Text)
	} else if len(m.Calls) == 0 {
		param.Content.OfString = openai.String(emptyReply)
	}
	param.SetExtraFields(e.replayFields(m.Replay))
	for _, c := range m.Calls {
		call := openai.ChatCompletionMessageFunctionToolCallParam{ID: c.ID}
		call.Function.Name = toolName(c.Name)
		call.Function.Arguments = objectArguments(c.Arguments)
		call.SetExtraFields(e.replayFields(c.Replay))
		param.ToolCalls = append(param.ToolCalls, openai.ChatCompletionMessageToolCallUnionParam{OfFunction: &call})
	}
	return openai.ChatCompletionMessageParamUnion{OfAssistant: &param}
}

// keepFields returns a Replay value of those fields that are set.
func (e *endpoint) keepFields(fields map[string]json.RawMessage) json.RawMessage {
	maps.DeleteFunc(fields, func(_ string, value json.RawMessage) bool { return !isSet(value) })
	return e.writeReplay(replay{Fields: fields})
}

func (e *endpoint) replayFields(raw json.RawMessage) map[string]any {
	fields := map[string]any{}
	for name, value := range e.readReplay(raw).Fields {
		fields[name] = value
	}
	return fields
}
