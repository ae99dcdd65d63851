package main

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const patience = 15 * time.Second // for each answer

type credentials struct {
	Scope, Key, Address, Prefix string
	Genesis                     []byte
}

// answer is a Verdict or, where Nonce is set, a Grant.
type answer struct {
	verdict
	Nonce    []byte
	Duration time.Duration
}

// client sends one event at a time: give each goroutine its own.
type client struct {
	deployment
	key           ed25519.PrivateKey
	scope, prefix string
	partition     int
	kafka         *kgo.Client
	next          int64 // the first sequence on verdicts that has not been seen
}

func random(size int) []byte {
	value := make([]byte, size)
	rand.Read(value)
	return value
}

func connect(ctx context.Context, s schemas, path string) (*client, error) {
	var file credentials
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(bytes.TrimPrefix(text, []byte("\uFEFF")), &file)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read credentials: %w. Give -credentials a file from `callgate keys add`", err)
	}
	seed, _ := hex.DecodeString(strings.TrimPrefix(file.Key, "callgate-secret-"))
	d, ok := newDeployment(s, file.Genesis)
	if !ok || len(seed) != ed25519.SeedSize || file.Scope == "" {
		return nil, fmt.Errorf("%s is not an agent's key for one scope. Make one with `callgate keys add`", path)
	}
	c := &client{deployment: d, key: ed25519.NewKeyFromSeed(seed), scope: file.Scope, prefix: file.Prefix}
	c.partition = partitionOf(c.scope, d.Partitions)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	c.kafka, err = dial(ctx, file.Address, c.prefix+".verdicts", int32(c.partition))
	return c, err
}

// submission is an event as it goes on the wire. Sent again, it counts once.
type submission struct {
	id          string
	value, seal []byte
}

func (c *client) prepare(kind string, own fields, payload []byte) (submission, error) {
	return c.prepareAs(rand.Text(), time.Now(), random(32), kind, own, payload)
}

func (c *client) prepareAs(id string, now time.Time, salt []byte, kind string, own fields, payload []byte) (submission, error) {
	digest := hash(salt, payload)
	if len(payload) == 0 {
		salt, digest, payload = []byte{}, []byte{}, []byte{}
	}
	all := fields{"deployment": c.id, "scope": c.scope, "id": id, "time": now.UnixMicro(), "digest": digest}
	maps.Copy(all, own)
	event, err := c.schemas.encode("events/"+kind+".avsc", all)
	if err != nil {
		return submission{}, err
	}
	value, err := c.schemas.encode("submission.avsc", fields{"event": event, "salt": salt, "payload": payload})
	return submission{id, value, sealEvent(c.key, event)}, err
}

func (c *client) ask(ctx context.Context, kind string, own fields, payload []byte) (answer, error) {
	event, err := c.prepare(kind, own, payload)
	if err != nil {
		return answer{}, err
	}
	return c.send(ctx, event)
}

// send publishes an event and returns the gate's answer. Without one, the event may still have counted.
func (c *client) send(ctx context.Context, event submission) (answer, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	record := &kgo.Record{
		Topic: c.prefix + ".events", Partition: int32(c.partition), Key: []byte(c.scope), Value: event.value,
		Headers: []kgo.RecordHeader{{Key: "seal", Value: event.seal}},
	}
	if err := c.kafka.ProduceSync(ctx, record).FirstErr(); err != nil {
		return answer{}, fmt.Errorf("cannot write to %s: %w. Check this user's ACLs", record.Topic, err)
	}
	a, err := c.await(ctx, func(a answer) bool { return a.Event == event.id && bytes.Equal(a.Signer, public(c.key)) })
	if err != nil {
		return a, fmt.Errorf("no gate answered: %w. Check that `callgate worker` is running", err)
	}
	return a, nil
}

// await reads verdicts up to the first wanted one, and leaves the rest for the next call.
func (c *client) await(ctx context.Context, wanted func(answer) bool) (answer, error) {
	for {
		fetched := c.kafka.PollRecords(ctx, 1)
		if err := fetched.Err(); err != nil {
			return answer{}, err
		}
		for record := range fetched.RecordsAll() {
			var seal []byte
			for _, header := range record.Headers {
				if header.Key == "seal" {
					seal = header.Value
				}
			}
			if a, ok := c.open(record.Value, seal); ok && wanted(a) {
				return a, nil
			}
		}
	}
}

// open believes a record only if this deployment's gate sealed it for this partition, and only once.
func (c *client) open(value, seal []byte) (a answer, ok bool) {
	if !c.fromGate("verdict", value, seal) {
		return a, false
	}
	var g grant
	if c.schemas.decode("grant.avsc", value, &g) {
		a = answer{verdict{addressed: g.addressed}, g.Nonce, time.Duration(g.Duration) * time.Microsecond}
	} else if !c.schemas.decode("verdict.avsc", value, &a.verdict) {
		return a, false
	}
	if !bytes.Equal(a.Deployment, c.id) || a.Partition != c.partition || a.Sequence < c.next {
		return a, false
	}
	c.next = a.Sequence + 1
	return a, true
}
