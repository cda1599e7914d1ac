package wire_test

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/godbus/dbus/v5"

	"github.com/crikit/crikit/cgroupsd/internal/wire"
)

type row struct {
	Name  string
	Value dbus.Variant
}

func everyType() []any {
	return []any{
		byte(1), true, int16(2), uint16(3), int32(4), uint32(5), int64(6), uint64(7), 8.5, "text", dbus.ObjectPath("/a"),
		dbus.SignatureOf(""), []uint64{}, []byte{1}, []row{{"a", dbus.MakeVariant([]string{"b"})}},
		map[string]dbus.Variant{"key": dbus.MakeVariant(uint64(1))},
	}
}

func encode(t testing.TB, order binary.ByteOrder, body ...any) []byte {
	var buf bytes.Buffer
	headers := wire.Headers{dbus.FieldReplySerial: dbus.MakeVariant(uint32(1)), dbus.FieldSignature: dbus.MakeVariant(dbus.SignatureOf(body...))}
	if err := (&dbus.Message{Type: dbus.TypeMethodReply, Headers: headers, Body: body}).EncodeTo(&buf, order); err != nil {
		t.Fatal(err)
	}
	return buf.Bytes()
}

// forge builds a reply whose body need not fit its signature.
func forge(signature, body string) []byte {
	fields := fmt.Sprintf("\x05\x01u\x00\x01\x00\x00\x00\x08\x01g\x00%s%s\x00", []byte{byte(len(signature))}, signature)
	data := []byte("l\x02\x00\x01")
	for _, n := range []int{len(body), 1, len(fields)} {
		data = binary.LittleEndian.AppendUint32(data, uint32(n))
	}
	return append(data, fields+strings.Repeat("\x00", -len(fields)&7)+body...)
}

func decode(data []byte) (*dbus.Message, error) {
	frame, err := wire.Read(bufio.NewReader(bytes.NewReader(data)))
	if err != nil {
		return nil, err
	}
	return frame.Decode()
}

func TestEveryTypeInBothByteOrders(t *testing.T) {
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		data := encode(t, order, everyType()...)
		if msg, err := decode(data); err != nil || len(msg.Body) != len(everyType()) || msg.Body[9] != "text" {
			t.Errorf("%v: %v, %v", order, msg, err)
		}
		for end := range data {
			if _, err := decode(data[:end]); err == nil {
				t.Errorf("%v: the first %d bytes were taken for a message", order, end)
			}
		}
	}
}

func hostile() map[string][]byte {
	const huge, zeros = "\xf0\xff\xff\xff", "\x00\x00\x00\x00"
	return map[string][]byte{
		"a string of 4 GiB":       forge("s", huge),
		"an array of 4 GiB":       forge("at", huge+zeros),
		"empty structures":        forge("a()", "\x08\x00\x00\x00"+zeros+zeros+zeros),
		"a variant as a key":      forge("a{vs}", zeros+zeros),
		"an empty dictionary":     forge("a{}", zeros+zeros),
		"an unclosed structure":   forge("(s", zeros+"\x00"),
		"nested arrays":           forge(strings.Repeat("a", 30)+"y", zeros),
		"nested variants":         forge("v", strings.Repeat("\x01v\x00", 50)+"\x01y\x00\x00"),
		"a variant of two types":  forge("v", "\x02yy\x00\x00\x00"),
		"an element past the end": forge("asu", "\x04\x00\x00\x00\x03\x00\x00\x00abc\x00"+zeros),
		"a body left over":        forge("y", "ab"),
		"sizes that overflow":     []byte("l\x02\x00\x01" + huge + zeros + "\x10\x00\x00\x00"),
		"no byte order":           []byte("x\x02\x00\x01" + zeros + zeros + zeros),
	}
}

func TestHostileMessagesCostNoMemory(t *testing.T) {
	if _, err := decode(forge("y", "a")); err != nil {
		t.Fatal("forge makes no valid message:", err)
	}
	for name, data := range hostile() {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := decode(data)
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; err == nil || allocated > 1<<20 {
			t.Errorf("%s: got %v, after allocating %d bytes", name, err, allocated)
		}
	}
}

// The limit is spelled out, so that a change of MaxSize does not pass unnoticed.
func TestMessageOfMoreThan8MiBIsRefused(t *testing.T) {
	const limit = 8 << 20
	body := strings.Repeat("\x00", limit-len(forge("y", "")))
	if frame, err := wire.Read(bufio.NewReader(bytes.NewReader(forge("y", body)))); len(frame) != limit || err != nil {
		t.Errorf("at the limit: read %d bytes, %v", len(frame), err)
	}
	if _, err := wire.Read(bufio.NewReader(bytes.NewReader(forge("y", body+"\x00")))); err == nil || !strings.Contains(err.Error(), "exceeds the limit") {
		t.Errorf("one byte over the limit: %v", err)
	}
}

func TestStoreTakesOnlyTheExactTypes(t *testing.T) {
	msg, err := decode(encode(t, binary.LittleEndian, uint32(65)))
	if err != nil {
		t.Fatal(err)
	}
	var number uint32
	if err := wire.Store(msg, &number); err != nil || number != 65 {
		t.Errorf("got %d, %v", number, err)
	}
	if err := wire.Store(msg, new(string)); err == nil {
		t.Error("a number was stored as a string")
	}
}

// FuzzDecode checks that what is accepted is decoded in full.
func FuzzDecode(f *testing.F) {
	f.Add(encode(f, binary.LittleEndian, everyType()...))
	f.Add(encode(f, binary.BigEndian, everyType()...))
	for _, data := range hostile() {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		msg, err := decode(data)
		if err != nil {
			return
		}
		if signature := wire.Header[dbus.Signature](msg, dbus.FieldSignature); signature.Empty() != (len(msg.Body) == 0) {
			t.Errorf("the signature %q gave the body %v", signature, msg.Body)
		}
		_ = wire.Store(msg, new([]row))
	})
}
