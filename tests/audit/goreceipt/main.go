// Checks a callgate receipt with Go's own note and tlog packages: goreceipt ROOT_KEY_HEX < RECEIPT
package main

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"strings"

	"github.com/transparency-dev/formats/proof"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func must[T any](value T, err error) T {
	need(err == nil, err)
	return value
}

func need(holds bool, otherwise any) {
	if !holds {
		log.Fatal(otherwise)
	}
}

// The Avro bytes field at the start of data, and what follows it.
func field(data []byte) ([]byte, []byte) {
	length, used := binary.Varint(data)
	return data[used : used+int(length)], data[used+int(length):]
}

// What the note's signature line of this name holds after its key id.
func line(text []byte, name string) []byte {
	_, rest, found := strings.Cut(string(text), "\n— "+name+" ")
	need(found, "no line "+name)
	encoded, _, _ := strings.Cut(rest, "\n")
	return must(base64.StdEncoding.DecodeString(encoded))[4:]
}

func main() {
	root := must(hex.DecodeString(os.Args[1]))
	var receipt proof.TLogProof
	err := receipt.Unmarshal(must(io.ReadAll(os.Stdin)))
	need(err == nil, err)
	origin, _, _ := strings.Cut(string(receipt.Checkpoint), "\n")

	genesis := line(receipt.Checkpoint, origin+"/genesis")
	named, _ := field(genesis[10:])
	deployment := sha256.Sum256(genesis)
	need(bytes.Equal(named, root) && strings.HasPrefix(origin, fmt.Sprintf("callgate/%x/", deployment)), "another deployment")

	certificate := line(receipt.Checkpoint, origin+"/certificate")
	body, signature := certificate[:len(certificate)-64], certificate[len(certificate)-64:]
	need(ed25519.Verify(root, append([]byte("callgate/v1/certificate\x00"), body...), signature), "not certified")
	of, rest := field(body[10:])
	key, rest := field(rest)
	need(bytes.Equal(of, deployment[:]) && rest[0] == 0, "not this deployment's gate")

	verifierKey := must(note.NewEd25519VerifierKey(origin, key))
	signed := must(note.Open(receipt.Checkpoint, note.VerifierList(must(note.NewVerifier(verifierKey)))))
	lines := strings.Split(signed.Text, "\n")
	var path tlog.RecordProof
	for _, hash := range receipt.Hashes {
		path = append(path, hash)
	}
	size, top := must(strconv.ParseInt(lines[1], 10, 64)), must(tlog.ParseHash(lines[2]))
	err = tlog.CheckRecord(path, size, top, int64(receipt.Index), tlog.RecordHash(receipt.ExtraData))
	need(err == nil, err)
	fmt.Println(verifierKey)
}
