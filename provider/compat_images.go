package provider

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"

	"github.com/openai/openai-go/v3"
)

const imagesLeftOut = "[This result's images are left out: the model's service does not accept them.]"

// imagesUnsupported matches local servers that report a text-only model as
// their own failure.
var imagesUnsupported = regexp.MustCompile(`(?i)image input`)

// imageParts presents a tool message's images for a user message, the only kind
// that can carry them.
func imageParts(m Message) []openai.ChatCompletionContentPartUnionParam {
	if len(m.Images) == 0 {
		return nil
	}
	parts := []openai.ChatCompletionContentPartUnionParam{
		openai.TextContentPart(fmt.Sprintf("Images from the result of tool call %s:", m.CallID)),
	}
	for _, image := range m.Images {
		url := "data:" + image.MediaType + ";base64," + base64.StdEncoding.EncodeToString(image.Data)
		parts = append(parts, openai.ImageContentPart(openai.ChatCompletionContentPartImageImageURLParam{URL: url}))
	}
	return parts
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

// mayRefuseImages reports whether a request's images could be the cause of err.
// Services word that too variously to tell for sure. Such an error always comes
// before any piece of a reply.
func mayRefuseImages(err error) bool {
	e, ok := errors.AsType[*Error](err)
	switch {
	case !ok, e.Status == http.StatusUnauthorized, e.Status == http.StatusPaymentRequired, e.Status == http.StatusTooManyRequests:
		return false
	case e.Status >= http.StatusInternalServerError:
		return imagesUnsupported.MatchString(e.Message)
	}
	return e.Status >= http.StatusBadRequest && !e.Temporary
}
