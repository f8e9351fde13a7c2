//go:build debian

// Debian 12 pairs grpc-go with github.com/golang/protobuf 1.3, which panics on today's generated
// messages. Building with `-tags debian` puts the current library in its place. Modules need none of this.

package main

import (
	"google.golang.org/grpc/encoding"
	"google.golang.org/protobuf/proto"
)

type codec struct{}

func (codec) Name() string                       { return "proto" }
func (codec) Marshal(v any) ([]byte, error)      { return proto.Marshal(v.(proto.Message)) }
func (codec) Unmarshal(data []byte, v any) error { return proto.Unmarshal(data, v.(proto.Message)) }

func init() { encoding.RegisterCodec(codec{}) }
