// A Go service that makes guarded tool calls over Kafka, written from docs/protocol.md and schemas/.
//
//	go run . -credentials billing-bot.json find_order '{"order": "o-17"}' refund '{"order": "o-17", "amount": 120}'
//
// The calls share one run. Kafka's sign-in comes from the CALLGATE_KAFKA_ variables of docs/kafka.md.
// The exit status is 0 if every call ran, 1 if one did not, and 2 for a fault in the setup.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"time"
)

var (
	credentialsFile = flag.String("credentials", os.Getenv("CALLGATE_CREDENTIALS"), "a file from callgate keys add")
	schemasFolder   = flag.String("schemas", "../../schemas", "callgate's schemas folder")
	approvalWait    = flag.Duration("wait", time.Minute, "how long a held call waits for its approval")
)

// echo stands where your tool goes.
func echo(args []byte) ([]byte, error) {
	return json.Marshal(map[string]json.RawMessage{"done": args})
}

func main() {
	flag.Parse()
	err := makeCalls(context.Background(), flag.Args())
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, err)
	if slices.ContainsFunc([]error{errNotPermitted, errWaiting, errDidNotRun, errMayHaveRun},
		func(outcome error) bool { return errors.Is(err, outcome) }) {
		os.Exit(1)
	}
	os.Exit(2)
}

func makeCalls(ctx context.Context, calls []string) (err error) {
	if len(calls) == 0 || len(calls)%2 != 0 {
		return errors.New("after the options, give a tool's name and its arguments as JSON, once for each call")
	}
	s, err := loadSchemas(*schemasFolder)
	if err != nil {
		return err
	}
	c, err := connect(ctx, s, *credentialsFile)
	if err != nil {
		return err
	}
	defer c.kafka.Close()
	r, err := c.start(ctx, "", *approvalWait)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.end(ctx)) }()
	for call := range slices.Chunk(calls, 2) {
		result, err := r.call(ctx, call[0], []byte(call[1]), echo)
		if err != nil {
			return err
		}
		fmt.Printf("%s\n", result)
	}
	return nil
}
