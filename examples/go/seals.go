package main

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

const (
	algorithm = 1  // Ed25519
	sealHead  = 99 // the algorithm, the key, the signature and the certificate's length
	pathStep  = 33
)

func hash(parts ...[]byte) []byte {
	sum := sha256.Sum256(slices.Concat(parts...))
	return sum[:]
}

func message(domain string, body []byte) []byte {
	return append([]byte("callgate/v1/"+domain+"\x00"), body...)
}

func public(key ed25519.PrivateKey) []byte { return key.Public().(ed25519.PublicKey) }

// sealEvent seals a batch of one, without a certificate.
func sealEvent(key ed25519.PrivateKey, event []byte) []byte {
	signature := ed25519.Sign(key, message("event", hash([]byte{0}, event)))
	return slices.Concat([]byte{algorithm}, public(key), signature, []byte{0, 0})
}

// deployment is all that a client trusts: it comes from the genesis record in its credentials.
type deployment struct {
	genesis
	id      []byte
	schemas schemas
}

func newDeployment(s schemas, encoded []byte) (deployment, bool) {
	d := deployment{id: hash(encoded), schemas: s}
	ok := s.decode("genesis.avsc", encoded, &d.genesis)
	return d, ok && len(d.Root) == ed25519.PublicKeySize && d.Partitions > 0
}

// fromGate says whether a key that the root certified as a gate's sealed value in that domain.
func (d deployment) fromGate(domain string, value, seal []byte) bool {
	if len(seal) < sealHead || seal[0] != algorithm {
		return false
	}
	key, signature, length := seal[1:33], seal[33:97], int(binary.BigEndian.Uint16(seal[97:]))
	if sealHead+length > len(seal) {
		return false
	}
	node := hash([]byte{0}, value)
	for step := range slices.Chunk(seal[sealHead+length:], pathStep) {
		switch {
		case len(step) != pathStep || step[0] > 1:
			return false
		case step[0] == 0:
			node = hash([]byte{1}, step[1:], node)
		default:
			node = hash([]byte{1}, node, step[1:])
		}
	}
	return ed25519.Verify(key, message(domain, node), signature) && d.certifies(key, seal[sealHead:sealHead+length])
}

func (d deployment) certifies(key, signed []byte) bool {
	cut := len(signed) - ed25519.SignatureSize
	var c certificate
	return cut > 0 && ed25519.Verify(d.Root, message("certificate", signed[:cut]), signed[cut:]) &&
		d.schemas.decode("certificate.avsc", signed[:cut], &c) &&
		c.Role == "gate" && bytes.Equal(c.Deployment, d.id) && bytes.Equal(c.Key, key)
}
