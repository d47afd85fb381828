package provider

import (
	"encoding/base64"
	"fmt"
	"slices"

	"github.com/openai/openai-go/v3"
)

const imagesLeftOut = "[This result's images are left out: the model's service does not accept them.]"

// imageParts presents a tool message's images for a user message, the only kind
// that can carry them in Chat Completions.
func imageParts(m Message) []openai.ChatCompletionContentPartUnionParam {
	if len(m.Images) == 0 {
		return nil
	}
	parts := []openai.ChatCompletionContentPartUnionParam{
		openai.TextContentPart(fmt.Sprintf("Images from the result of tool call %s:", m.CallID)),
	}
	for _, image := range m.Images {
		parts = append(parts, openai.ImageContentPart(openai.ChatCompletionContentPartImageImageURLParam{URL: dataURL(image)}))
	}
	return parts
}

func dataURL(i Image) string {
	return "data:" + i.MediaType + ";base64," + base64.StdEncoding.EncodeToString(i.Data)
}

func hasImages(m Message) bool { return m.Role == RoleTool && len(m.Images) > 0 }

// withoutImages returns a copy of req that has a note in their place.
func withoutImages(req Request) Request {
	req.Messages = slices.Clone(req.Messages)
	for i, m := range req.Messages {
		if hasImages(m) {
			req.Messages[i].Text += "\n" + imagesLeftOut
			req.Messages[i].Images = nil
		}
	}
	return req
}
