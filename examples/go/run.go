package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
)

const reportTries = 4 // after which the gate's own deadline makes the outcome unknown

// These four texts are all that a model should be told.
var (
	errNotPermitted = errors.New("action not permitted")
	errWaiting      = errors.New("action is waiting for approval")
	errDidNotRun    = errors.New("action is unavailable right now and did not run")
	errMayHaveRun   = errors.New("the action may have run and must not be repeated")
)

type run struct {
	*client
	name string
	wait time.Duration // for an approval
}

// tool gets the very bytes that the gate judged, and returns JSON.
type tool func(args []byte) ([]byte, error)

func (c *client) start(ctx context.Context, purpose string, wait time.Duration) (run, error) {
	r := run{c, fmt.Sprintf("run-%012x%x", time.Now().UnixMilli(), random(6)), wait}
	a, err := c.ask(ctx, "run-start", fields{
		"run": r.name, "purpose": purpose, "on_behalf_of": "", "read_only": false, "parent": "", "delegate": "",
		"tools": []string{}, "resources": []string{}, "ttl": 0,
	}, nil)
	if err == nil && a.Decision != "ALLOW" {
		err = errNotPermitted
	}
	return r, err
}

func (r run) end(ctx context.Context) error {
	_, err := r.ask(ctx, "run-end", fields{"run": r.name}, nil)
	return err
}

// call asks, claims, runs the tool and reports.
func (r run) call(ctx context.Context, name string, args []byte, work tool) ([]byte, error) {
	call, err := r.intend(ctx, name, args)
	if err != nil {
		return nil, err
	}
	nonce, sent := random(16), time.Now()
	a, err := r.ask(ctx, "execution", fields{"run": r.name, "call": call, "tool": name, "nonce": nonce}, args)
	if err == nil && a.Nonce == nil {
		return nil, refusal(a)
	}
	if err != nil || !bytes.Equal(a.Nonce, nonce) || time.Since(sent) >= a.Duration {
		_, unreported := r.report(ctx, call, nonce, "not_started", 0, nil)
		return nil, errors.Join(errDidNotRun, err, unreported)
	}

	began, status := time.Now(), "succeeded"
	result, failure := work(args)
	if failure != nil {
		status = "failed"
		result, _ = json.Marshal(failure.Error())
	}
	if a, err = r.report(ctx, call, nonce, status, time.Since(began), result); err != nil || a.Decision != "ALLOW" {
		return nil, errors.Join(errMayHaveRun, err)
	}
	if result = masked(result, a.Mask); failure != nil {
		return nil, fmt.Errorf("the tool failed: %s", result)
	}
	return result, nil
}

// intend returns the id of a call that may be claimed.
func (r run) intend(ctx context.Context, name string, args []byte) (string, error) {
	intent := fields{"run": r.name, "call": rand.Text(), "tool": name, "nonce": []byte{}, "oversize": 0, "trace": ""}
	a, err := r.ask(ctx, "intent", intent, args)
	if err == nil && a.Decision == "APPROVAL_REQUIRED" {
		held := a.Call
		waiting, cancel := context.WithTimeout(ctx, r.wait)
		defer cancel()
		if _, err = r.await(waiting, func(a answer) bool {
			return a.Scope == r.scope && a.Run == r.name && a.Call == held && a.State != "held" && a.State != "none"
		}); err != nil {
			return "", errWaiting
		}
		intent["call"] = held
		a, err = r.ask(ctx, "intent", intent, args)
	}
	if err != nil {
		return "", errors.Join(errDidNotRun, err)
	}
	if a.Decision != "ALLOW" {
		return "", refusal(a)
	}
	return a.Call, nil
}

// report outlives the caller's context, because what happened must reach the record.
func (r run) report(ctx context.Context, call string, nonce []byte, status string, took time.Duration, result []byte) (answer, error) {
	event, err := r.prepare("result", fields{
		"run": r.name, "call": call, "nonce": nonce, "status": status, "elapsed": took.Microseconds(), "cost": "", "oversize": 0,
	}, result)
	if err != nil {
		return answer{}, err
	}
	for try := 1; ; try++ {
		if a, err := r.send(context.WithoutCancel(ctx), event); err == nil || try == reportTries {
			return a, err
		}
	}
}

func refusal(a answer) error {
	switch {
	case a.Decision == "APPROVAL_REQUIRED":
		return errWaiting
	case slices.Contains([]string{"running", "unknown", "succeeded", "failed", "withheld"}, a.State):
		return errMayHaveRun
	}
	return errNotPermitted
}

func masked(result []byte, mask []int) (shown []byte) {
	from := 0
	for span := range slices.Chunk(mask, 2) {
		shown, from = append(append(shown, result[from:span[0]]...), "[masked]"...), span[1]
	}
	return append(shown, result[from:]...)
}
