package main

import (
	"errors"
	"regexp"
	"strings"
	"unicode/utf16"
)

var (
	// Colours, cursor movements and window titles.
	escapes = regexp.MustCompile(`\x1b(\[[0-9;?]*[ -/]*[@-~]|\][^\a\x1b\n]*(\a|\x1b\\)|\(B)`)
	// What crictl logs and carries on after, from logrus and klog.
	warning = regexp.MustCompile(`^((TRAC|DEBU|INFO|WARN|ERRO)\[|time="[^"]*" level=(trace|debug|info|warn|error)|[IWE]\d{4} \d\d:)`)
)

// clean undoes what terminals, editors and web pages do to text. Lines keep
// their numbers and their indentation.
func clean(data string) (string, error) {
	data, err := toUTF8(data)
	if err != nil {
		return "", err
	}
	for _, pair := range [][2]string{
		{"\r\r\n", "\n"}, {"\r\n", "\n"}, {"\r", "\n"},
		{"\ufeff", ""}, {"\u200b", ""}, {"\x1a", ""},
		{"\u00a0", " "}, {"\u202f", " "},
	} {
		data = strings.ReplaceAll(data, pair[0], pair[1])
	}
	var out strings.Builder
	out.Grow(len(data) + 1)
	for line := range strings.Lines(data) {
		if strings.Contains(line, "\x1b") {
			line = escapes.ReplaceAllString(line, "")
		}
		line = strings.TrimRight(line, " \t\n")
		if text := strings.TrimRight(line, "`"); strings.Trim(text, " \t>") != "" { // A fence that lacks its own line.
			line = text
		}
		for strings.HasPrefix(line, ">") { // A quotation in mail or Markdown.
			line = strings.TrimPrefix(line[1:], " ")
		}
		if text := strings.TrimLeft(line, " \t"); text != "" && (!strings.Contains("TDIWEt", text[:1]) || !warning.MatchString(text)) {
			out.WriteString(line)
		}
		out.WriteByte('\n')
	}
	return out.String(), nil
}

// toUTF8 decodes UTF-16, which PowerShell writes, with or without its mark.
func toUTF8(data string) (string, error) {
	low := -1 // the place of each unit's low byte
	switch {
	case len(data) < 2:
	case data[:2] == "\xff\xfe", data[0] != 0 && data[1] == 0:
		low = 0
	case data[:2] == "\xfe\xff", data[0] == 0 && data[1] != 0:
		low = 1
	}
	if low >= 0 {
		if len(data)%2 != 0 {
			return "", errors.New("is binary, or UTF-16 that was cut short")
		}
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = uint16(data[2*i+low]) | uint16(data[2*i+1-low])<<8
		}
		data = string(utf16.Decode(units))
	}
	if strings.Contains(data, "\x00") {
		return "", errors.New("is not UTF-8 or UTF-16 text; if it is compressed, unpack it first")
	}
	return data, nil
}
