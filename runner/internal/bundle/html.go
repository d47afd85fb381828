package bundle

import (
	"regexp"
	"sync"

	"github.com/JohannesKaufmann/html-to-markdown/v2/converter"
	"github.com/JohannesKaufmann/html-to-markdown/v2/plugin/base"
	"github.com/JohannesKaufmann/html-to-markdown/v2/plugin/commonmark"
	"github.com/JohannesKaufmann/html-to-markdown/v2/plugin/table"

	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/size"
)

// These bound what is converted, since its tree is many times as large.
const (
	maxHTML = size.MiB
	maxPage = 4 * size.MiB
)

var dataURL = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(data:[\w/+.;=-]*;base64,)[\w+/=%\r\n]+`)
})

// withoutFiles drops the content of the files embedded in markup.
func withoutFiles(markup string) string { return dataURL().ReplaceAllString(markup, "${1}...") }

// Page converts a web page to Markdown, with links that are relative to address
// made absolute, and without scripts and styles.
func Page(html, address string) string { return convert(html, maxPage, converter.WithDomain(address)) }

func markdown(html string) string { return convert(html, maxHTML) }

// convert turns up to limit bytes of html into Markdown. What can't be converted stays HTML.
func convert(html string, limit int, options ...converter.ConvertOptionFunc) string {
	if html == "" {
		return ""
	}
	html = withoutFiles(html)
	head := plain.Head(html, limit)
	text, err := converter.NewConverter(converter.WithPlugins(
		base.NewBasePlugin(),
		commonmark.NewCommonmarkPlugin(),
		table.NewTablePlugin(
			table.WithHeaderPromotion(true),
			table.WithCellPaddingBehavior(table.CellPaddingBehaviorMinimal),
		),
	)).ConvertString(head, options...)
	if err != nil {
		text = head
	}
	if len(head) < len(html) {
		text += "\n[HTML past the first " + size.Format(int64(limit)) + " is left out]"
	}
	return text
}
