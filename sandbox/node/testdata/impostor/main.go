// Command impostor takes the runner's place in a container, as an attacker who
// had subverted it would. It sends the workspace's file "send" down the socket
// once that exists, and copies all that comes back to "received".
package main

import (
	"io"
	"log"
	"net"
	"os"
	"time"
)

func main() {
	conn, err := net.Dial("unix", "/berth/run/bus.sock")
	if err != nil {
		log.Fatal(err)
	}
	received, err := os.Create("received")
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		for ; ; time.Sleep(5 * time.Millisecond) {
			if data, err := os.ReadFile("send"); err == nil {
				_, _ = conn.Write(data)
				return
			}
		}
	}()
	_, _ = io.Copy(received, conn)
	_, _ = received.WriteString("HUNG UP\n")
	time.Sleep(time.Minute)
}
