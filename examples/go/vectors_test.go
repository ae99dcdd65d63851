package main

import (
	"bytes"
	"crypto/ed25519"
	"encoding/hex"
	"encoding/json"
	"os"
	"slices"
	"testing"
	"time"
)

type hexBytes []byte

func (h *hexBytes) UnmarshalText(text []byte) (err error) {
	*h, err = hex.DecodeString(string(text))
	return err
}

type vectors struct {
	Records []struct {
		Schema  string
		Encoded hexBytes
	}
	Exchange struct {
		Seeds                               struct{ Agent hexBytes }
		Genesis, Salt, Payload, Value, Seal hexBytes
		Intent                              struct {
			Scope, ID, Run, Call, Tool string
			Time                       int64
			Nonce                      hexBytes
		}
		Batch []struct{ Value, Seal hexBytes } `json:"verdict_batch"`
	}
	Partitions []struct {
		Scope         string
		Of, Partition int
	}
}

// load gives the vectors, and the client whose exchange they hold.
func load(t *testing.T) (v vectors, c *client) {
	text, err := os.ReadFile(*schemasFolder + "/vectors.json")
	if err == nil {
		err = json.Unmarshal(text, &v)
	}
	s, unloaded := loadSchemas(*schemasFolder)
	if err != nil || unloaded != nil || len(v.Records) == 0 || len(v.Partitions) == 0 {
		t.Fatal("no vectors:", err, unloaded)
	}
	d, ok := newDeployment(s, v.Exchange.Genesis)
	if !ok {
		t.Fatal("the genesis record does not decode")
	}
	scope := v.Exchange.Intent.Scope
	key := ed25519.NewKeyFromSeed(v.Exchange.Seeds.Agent)
	return v, &client{deployment: d, key: key, scope: scope, partition: partitionOf(scope, d.Partitions)}
}

func TestEveryRecordKindRoundTrips(t *testing.T) {
	v, c := load(t)
	for _, record := range v.Records {
		var decoded any
		ok := c.schemas.decode(record.Schema, record.Encoded, &decoded)
		if again, err := c.schemas.encode(record.Schema, decoded); !ok || !bytes.Equal(again, record.Encoded) {
			t.Errorf("%s: %x, %v", record.Schema, again, err)
		}
	}
}

func TestPartitions(t *testing.T) {
	v, _ := load(t)
	for _, want := range v.Partitions {
		if got := partitionOf(want.Scope, want.Of); got != want.Partition {
			t.Errorf("%+v: got %d", want, got)
		}
	}
}

func TestAnIntentHasTheSameBytes(t *testing.T) {
	v, c := load(t)
	x, in := v.Exchange, v.Exchange.Intent
	own := fields{"run": in.Run, "call": in.Call, "tool": in.Tool, "nonce": []byte(in.Nonce), "oversize": 0, "trace": ""}
	got, err := c.prepareAs(in.ID, time.UnixMicro(in.Time), x.Salt, "intent", own, x.Payload)
	if !bytes.Equal(got.value, x.Value) || !bytes.Equal(got.seal, x.Seal) {
		t.Errorf("%x, sealed %x, %v", got.value, got.seal, err)
	}
}

func TestOnlyTheGrantAsSealedIsBelievedAndOnlyOnce(t *testing.T) {
	v, c := load(t)
	for _, record := range v.Exchange.Batch {
		if !c.fromGate("verdict", record.Value, record.Seal) || c.fromGate("call", record.Value, record.Seal) {
			t.Errorf("the seal of %x must hold in its own domain alone", record.Value)
		}
	}
	g := v.Exchange.Batch[1]
	whole := slices.Concat(g.Value, g.Seal)
	for i := range whole {
		changed := slices.Clone(whole)
		changed[i] ^= 1
		if _, ok := c.open(changed[:len(g.Value)], changed[len(g.Value):]); ok {
			t.Errorf("believed with byte %d changed", i)
		}
	}
	for i := range g.Seal {
		if _, ok := c.open(g.Value, g.Seal[:i]); ok {
			t.Errorf("believed with the seal cut to %d bytes", i)
		}
	}
	if a, ok := c.open(g.Value, g.Seal); !ok || !bytes.Equal(a.Nonce, v.Exchange.Intent.Nonce) {
		t.Errorf("the grant reads as %+v", a)
	}
	if _, ok := c.open(g.Value, g.Seal); ok {
		t.Error("believed twice")
	}
}
