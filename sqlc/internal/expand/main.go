// Command expand writes the SQL files that sqlc reads from templates of them.
// sqlc has no way to share a piece of SQL among queries, so the files that need
// one are written with text/template.
//
//	expand TEMPLATE_DIR OUTPUT_DIR
package main

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"text/template"

	"github.com/pgoutbox/pgoutbox/internal/lane"
)

// facts is what a template sees as ".".
type facts struct {
	// Slots lists every lane that can be ordered.
	Slots []slot
}

// slot is a lane, and its place in an SQL array that has an element per lane.
type slot struct{ Lane, Subscript int16 }

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: expand TEMPLATE_DIR OUTPUT_DIR")
	}
	paths, err := filepath.Glob(filepath.Join(os.Args[1], "*.sql"))
	if err != nil {
		log.Fatal(err)
	}
	var known facts
	for _, l := range lane.Slots(true) {
		known.Slots = append(known.Slots, slot{Lane: l, Subscript: l + 1})
	}
	for _, path := range paths {
		if err := expand(path, filepath.Join(os.Args[2], filepath.Base(path)), known); err != nil {
			log.Fatal(err)
		}
	}
}

func expand(from, to string, known facts) error {
	source, err := template.ParseFiles(from)
	if err != nil {
		return err
	}
	var out bytes.Buffer
	fmt.Fprintf(&out, "-- Code generated from ../templates/%s by make generate. DO NOT EDIT.\n\n", filepath.Base(from))
	if err := source.Execute(&out, known); err != nil {
		return err
	}
	return os.WriteFile(to, out.Bytes(), 0o644)
}
