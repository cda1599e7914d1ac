// Unnotified is a Go program that has yet to call signal.Notify.
package main

import (
	"fmt"
	"time"
)

func main() {
	fmt.Println("ready")
	time.Sleep(time.Hour)
}
