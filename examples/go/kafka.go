package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

const largestEvent = 9 << 20

func setting(name string) string { return os.Getenv("CALLGATE_KAFKA_" + name) }

// partitionOf is the Java client's rule, which is also franz-go's for a record with a key.
func partitionOf(scope string, partitions int) int {
	return kgo.StickyKeyPartitioner(nil).ForTopic("").Partition(&kgo.Record{Key: []byte(scope)}, partitions)
}

// dial returns a client that reads one partition of a topic from where it ends now.
func dial(ctx context.Context, address, topic string, partition int32) (*kgo.Client, error) {
	options, err := security()
	if err != nil {
		return nil, err
	}
	kafka, err := kgo.NewClient(append(options,
		kgo.SeedBrokers(strings.Split(address, ",")...),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchMaxBytes(largestEvent),
		kgo.ProducerLinger(0),
		kgo.AllowIdempotentProduceCancellation(),
	)...)
	if err != nil {
		return nil, err
	}
	ends, err := kadm.NewClient(kafka).ListEndOffsets(ctx, topic)
	end, found := ends.Lookup(topic, partition)
	if err = errors.Join(err, ends.Error()); err == nil && !found {
		err = errors.New("it lacks the scope's partition")
	}
	if err != nil {
		kafka.Close()
		return nil, fmt.Errorf("cannot read %s at %s: %w. Check the CALLGATE_KAFKA_ settings and this user's ACLs",
			topic, address, err)
	}
	kafka.AddConsumePartitions(map[string]map[int32]kgo.Offset{topic: {partition: kgo.NewOffset().At(end.Offset)}})
	return kafka, nil
}

// security follows the CALLGATE_KAFKA_ variables of docs/kafka.md.
func security() (options []kgo.Opt, err error) {
	if setting("SASL_MECHANISM") != "" {
		how, err := mechanism()
		if err != nil {
			return nil, err
		}
		options = append(options, kgo.SASL(how))
	}
	encrypted := setting("SASL_MECHANISM")+setting("CA_FILE")+setting("CERT_FILE") != ""
	if setting("TLS") != "" {
		if encrypted, err = strconv.ParseBool(setting("TLS")); err != nil {
			return nil, errors.New("set CALLGATE_KAFKA_TLS to true or false")
		}
	}
	if !encrypted {
		return options, nil
	}
	config, err := tlsConfig()
	return append(options, kgo.DialTLSConfig(config)), err
}

func mechanism() (sasl.Mechanism, error) {
	user := scram.Auth{User: setting("USERNAME"), Pass: setting("PASSWORD")}
	switch setting("SASL_MECHANISM") {
	case "PLAIN":
		return plain.Auth{User: user.User, Pass: user.Pass}.AsMechanism(), nil
	case "SCRAM-SHA-256":
		return user.AsSha256Mechanism(), nil
	case "SCRAM-SHA-512":
		return user.AsSha512Mechanism(), nil
	case "OAUTHBEARER":
		return oauth.Oauth(func(context.Context) (oauth.Auth, error) {
			token, err := os.ReadFile(setting("TOKEN_FILE"))
			return oauth.Auth{Token: strings.TrimSpace(string(token))}, err
		}), nil
	}
	return nil, errors.New("set CALLGATE_KAFKA_SASL_MECHANISM to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER")
}

func tlsConfig() (*tls.Config, error) {
	config := &tls.Config{}
	if path := setting("CA_FILE"); path != "" {
		text, err := os.ReadFile(path)
		if config.RootCAs = x509.NewCertPool(); err != nil || !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("CALLGATE_KAFKA_CA_FILE must name a readable PEM certificate, and %s is none", path)
		}
	}
	if path := setting("CERT_FILE"); path != "" {
		key := setting("KEY_FILE")
		if key == "" {
			key = path
		}
		pair, err := tls.LoadX509KeyPair(path, key)
		if err != nil {
			return nil, fmt.Errorf("cannot load the client certificate: %w. Its key must be PEM, without a password", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
