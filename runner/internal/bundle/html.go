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

// maxHTML bounds what is converted, since its tree is many times as large.
const maxHTML = size.MiB

var dataURL = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(data:[\w/+.;=-]*;base64,)[\w+/=%\r\n]+`)
})

// withoutFiles drops the content of the files embedded in markup.
func withoutFiles(markup string) string { return dataURL().ReplaceAllString(markup, "${1}...") }

// markdown converts html. What can't be converted stays HTML.
func markdown(html string) string {
	if html == "" {
		return ""
	}
	html = withoutFiles(html)
	head := plain.Head(html, maxHTML)
	text, err := converter.NewConverter(converter.WithPlugins(
		base.NewBasePlugin(),
		commonmark.NewCommonmarkPlugin(),
		table.NewTablePlugin(
			table.WithHeaderPromotion(true),
			table.WithCellPaddingBehavior(table.CellPaddingBehaviorMinimal),
		),
	)).ConvertString(head)
	if err != nil {
		text = head
	}
	if len(head) < len(html) {
		text += "\n[HTML past the first " + size.Format(maxHTML) + " is left out]"
	}
	return text
}
