package web

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/html"
	"golang.org/x/net/html/charset"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/runner/internal/bundle"
)

// Text decodes a body by its byte order mark, its content type or a page's meta
// element, and otherwise as UTF-8.
func Text(body []byte, contentType string) string {
	encoding, _, certain := charset.DetermineEncoding(body, contentType)
	if certain || isHTML(contentType) && !utf8.Valid(body) {
		if decoded, err := encoding.NewDecoder().Bytes(body); err == nil {
			body = decoded
		}
	}
	return strings.TrimPrefix(strings.ToValidUTF8(string(body), "\uFFFD"), "\uFEFF")
}

// Markdown fetches a page as Markdown, or other text as it is.
func (c *Client) Markdown(ctx context.Context, args helper.URLArgs) (string, error) {
	resp, err := c.Fetch(ctx, helper.FetchArgs{
		URL: args.URL, Headers: map[string]string{"Accept": "text/markdown, text/html;q=0.9, */*;q=0.8"},
	})
	if err != nil {
		return "", err
	}
	if resp.Status < http.StatusOK || resp.Status >= http.StatusMultipleChoices {
		return "", fmt.Errorf("%s answered %d %s", quote(resp.URL), resp.Status, quote(resp.StatusText))
	}
	sniffed := http.DetectContentType(resp.Body)
	contentType := cmp.Or(resp.Header.Get("Content-Type"), mediaType(sniffed))
	text := Text(resp.Body, contentType)
	// Servers mislabel in both directions, so either sign of text is enough.
	looksLikeText := strings.HasPrefix(sniffed, "text/") || strings.HasPrefix(mediaType(contentType), "text/")
	switch {
	case isHTML(contentType):
		return bundle.Page(text, baseOf(text, resp.URL)), nil
	case !looksLikeText || strings.ContainsRune(text, 0):
		return "", fmt.Errorf("the response is binary (%s), not text; save it to a file with curl in bash", quote(contentType))
	}
	return text, nil
}

func mediaType(contentType string) string {
	name, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(name))
}

func isHTML(contentType string) bool {
	name := mediaType(contentType)
	return name == "text/html" || name == "application/xhtml+xml"
}

// baseOf returns the URL that the links of the page at address are relative to.
func baseOf(page, address string) string {
	tokens := html.NewTokenizer(strings.NewReader(page))
	for tokens.Next() != html.ErrorToken {
		token := tokens.Token()
		if token.Type != html.StartTagToken && token.Type != html.SelfClosingTagToken {
			continue
		} else if token.Data == "body" {
			break
		}
		for _, attribute := range token.Attr {
			if token.Data == "base" && attribute.Key == "href" {
				return resolve(address, attribute.Val)
			}
		}
	}
	return address
}

// resolve returns reference as an absolute URL, or base if either is malformed.
func resolve(base, reference string) string {
	u, err := url.Parse(base)
	if err == nil {
		u, err = u.Parse(reference)
	}
	if err != nil {
		return base
	}
	return u.String()
}
