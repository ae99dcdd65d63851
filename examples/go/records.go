package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/twmb/avro"
)

// fields is a record to send, by its schema's field names.
type fields = map[string]any

type genesis struct {
	Root       []byte `avro:"root"`
	Partitions int    `avro:"partitions"`
}

type certificate struct {
	Deployment []byte `avro:"deployment"`
	Key        []byte `avro:"key"`
	Role       string `avro:"role"`
}

// addressed is the part of a Verdict or a Grant that says whose answer it is.
type addressed struct {
	Deployment []byte `avro:"deployment"`
	Partition  int    `avro:"partition"`
	Sequence   int64  `avro:"sequence"`
	Event      string `avro:"event"`
	Signer     []byte `avro:"signer"`
	Scope      string `avro:"scope"`
	Run        string `avro:"run"`
	Call       string `avro:"call"`
}

type verdict struct {
	addressed
	Decision string `avro:"decision"`
	State    string `avro:"state"`
	Mask     []int  `avro:"mask"`
}

type grant struct {
	addressed
	Nonce    []byte `avro:"nonce"`
	Duration int64  `avro:"duration"`
}

// schemas are the files of schemas/, by their path in it, such as "events/intent.avsc".
type schemas map[string]*avro.Schema

func loadSchemas(folder string) (schemas, error) {
	all := schemas{}
	for _, within := range []string{"", "events/"} {
		paths, _ := filepath.Glob(filepath.Join(folder, within, "*.avsc"))
		if len(paths) == 0 {
			return nil, fmt.Errorf("%s is not callgate's schemas folder: name it with -schemas", folder)
		}
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			if all[within+filepath.Base(path)], err = avro.Parse(string(text)); err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
		}
	}
	return all, nil
}

func (s schemas) encode(name string, record any) ([]byte, error) {
	return s[name].AppendSingleObject(nil, record)
}

// decode says whether value is exactly one record of that schema.
func (s schemas) decode(name string, value []byte, into any) bool {
	rest, err := s[name].DecodeSingleObject(value, into, avro.SkipUnknown())
	return err == nil && len(rest) == 0
}
