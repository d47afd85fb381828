package allow

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/net/http/httpguts"
)

// reservedHeaders route or frame a request, so they can't carry a secret.
var reservedHeaders = []string{
	"Accept-Encoding", "Connection", "Content-Length", "Host", "Keep-Alive", "Proxy-Authorization",
	"Proxy-Connection", "Range", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
}

// CheckSecret returns what keeps a value from being sent in a header, if anything
// does. An empty header stands for Authorization. The error never has the value.
func CheckSecret(value, header string) error {
	switch {
	case value == "":
		return errors.New("its value is empty")
	case strings.ContainsFunc(value, unicode.IsControl):
		return errors.New("its value has a line break or another control character, so it can't go in a header")
	case strings.TrimSpace(value) != value:
		return errors.New("its value starts or ends with a space, so it can't go in a header")
	case header != "" && !httpguts.ValidHeaderFieldName(header):
		return fmt.Errorf("%.100q isn't a header's name", header)
	case slices.Contains(reservedHeaders, http.CanonicalHeaderKey(header)):
		return fmt.Errorf("the header %s can't carry a secret", header)
	}
	return nil
}
