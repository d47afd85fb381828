package view

import (
	"strings"

	"github.com/tdewolff/parse/v2"
	"github.com/tdewolff/parse/v2/js"

	"github.com/berth/berth/internal/plain"
)

// maxHighlight bounds the bytes of a script that are coloured.
const maxHighlight = 256 << 10

// highlight returns a style for each byte of each line of JavaScript. From the
// first thing that isn't JavaScript, the text stays normal.
func highlight(lines []string) [][]style {
	source := strings.Join(lines, "\n")
	styles := make([]style, len(source))
	input := parse.NewInputString(plain.Head(source, maxHighlight))
	lexer := js.NewLexer(input)
	for previous := js.SemicolonToken; ; {
		start := input.Offset()
		token, _ := lexer.Next()
		if (token == js.DivToken || token == js.DivEqToken) && !endsOperand(previous) {
			token, _ = lexer.RegExp()
		}
		if token == js.ErrorToken {
			break
		}
		end := min(input.Offset(), len(source))
		if previous == js.DotToken && js.IsIdentifierName(token) {
			token = js.IdentifierToken // a property, even if spelt like a keyword
		}
		s := tokenStyle(token)
		if s == normal && js.IsIdentifier(token) && strings.HasPrefix(source[end:], "(") {
			s = blue
		}
		for i := start; i < end; i++ {
			styles[i] = s
		}
		if s != dim && token != js.WhitespaceToken && token != js.LineTerminatorToken {
			previous = token
		}
	}
	byLine := make([][]style, len(lines))
	for i, line := range lines {
		byLine[i], styles = styles[:len(line)], styles[min(len(line)+1, len(styles)):]
	}
	return byLine
}

func tokenStyle(token js.TokenType) style {
	switch token {
	case js.CommentToken, js.CommentLineTerminatorToken:
		return dim
	case js.StringToken, js.RegExpToken, js.TemplateToken, js.TemplateStartToken, js.TemplateMiddleToken, js.TemplateEndToken:
		return green
	case js.TrueToken, js.FalseToken, js.NullToken:
		return cyan
	case js.LetToken, js.AsyncToken, js.OfToken:
		return magenta
	}
	switch {
	case js.IsNumeric(token):
		return cyan
	case js.IsReservedWord(token):
		return magenta
	}
	return normal
}

// endsOperand reports whether a slash after the token divides. After any other,
// it starts a regular expression.
func endsOperand(token js.TokenType) bool {
	switch token {
	case js.CloseParenToken, js.CloseBracketToken, js.IncrToken, js.DecrToken, js.ThisToken,
		js.StringToken, js.TemplateToken, js.TemplateEndToken, js.PrivateIdentifierToken:
		return true
	}
	return js.IsIdentifier(token) || js.IsNumeric(token)
}

// paintBytes paints each character of row in the style of its first byte. Where
// the styles run out, the text is normal.
func (p page) paintBytes(row string, styles []style) string {
	var b strings.Builder
	start, current := 0, normal
	for i := range row {
		s := normal
		if i < len(styles) {
			s = styles[i]
		}
		if s != current {
			b.WriteString(p.paint(current, row[start:i]))
			start, current = i, s
		}
	}
	return b.String() + p.paint(current, row[start:])
}
