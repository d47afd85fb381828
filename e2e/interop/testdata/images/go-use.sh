export GOPROXY=$REGISTRY/go GOSUMDB=off
go mod init example.test/app
cat >main.go <<'END'
package main

import (
	"example.test/fetched"
	"example.test/held"
)

func main() { println(held.Greeting, fetched.Greeting) }
END

# A private module bypasses GOPROXY, and must be found in the image all the same.
GOPRIVATE=example.test/held go mod download example.test/held@v1.0.0
go get example.test/held@v1.0.0 example.test/fetched@v1.0.0
go install
app
