package s3

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"io"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/tamp/tamp/internal/blob"
)

const (
	// partSize is all the memory that a Put takes. S3 allows 10,000 parts, and
	// blob.MaxSize makes 8,192.
	partSize     = 8 << 20
	abortTimeout = 5 * time.Second
)

// part is a request's body, which the server checks and the library can send again.
type part struct {
	io.ReadSeeker
	call        *blob.Call
	size        int64
	md5, sha256 string
}

// nextPart reads the next part of the content into buffer, and computes its checksums.
func nextPart(c *blob.Call, content *blob.Content, buffer []byte) (part, error) {
	data, err := content.Next(buffer)
	if err != nil {
		return part{}, err
	}
	weak := md5.Sum(data)
	strong := sha256.Sum256(data)
	return part{
		ReadSeeker: bytes.NewReader(data), call: c, size: int64(len(data)),
		md5: base64.StdEncoding.EncodeToString(weak[:]), sha256: hex.EncodeToString(strong[:]),
	}, nil
}

func (p part) Read(buffer []byte) (int, error) {
	p.call.Progress()
	return p.ReadSeeker.Read(buffer)
}

func (b s3Bucket) Put(ctx context.Context, c *blob.Call, name string, content *blob.Content) error {
	key := b.prefix + name
	if content.Left() <= partSize {
		p, err := nextPart(c, content, make([]byte, content.Left()))
		if err != nil {
			return err
		}
		// The option turns off signing in chunks, which not every server knows. The hash is still signed.
		_, err = b.client.PutObject(ctx, b.name, key, p, p.size, p.md5, p.sha256, minio.PutObjectOptions{DisableContentSha256: true})
		return classify(err)
	}
	id, err := b.client.NewMultipartUpload(ctx, b.name, key, minio.PutObjectOptions{})
	if err != nil {
		return classify(err)
	}
	if err = b.putParts(ctx, c, key, id, content); err != nil {
		ctx, cancel := context.WithTimeout(ctx, abortTimeout)
		defer cancel()
		_ = b.client.AbortMultipartUpload(ctx, b.name, key, id) // Tidy removes it if this fails.
	}
	return err
}

// putParts uploads the content as the parts of upload id, and completes it.
func (b s3Bucket) putParts(ctx context.Context, c *blob.Call, key, id string, content *blob.Content) error {
	buffer := make([]byte, partSize)
	var parts []minio.CompletePart
	for number := 1; content.Left() > 0; number++ {
		p, err := nextPart(c, content, buffer)
		if err != nil {
			return err
		}
		stored, err := b.client.PutObjectPart(ctx, b.name, key, id, number, p, p.size,
			minio.PutObjectPartOptions{Md5Base64: p.md5, Sha256Hex: p.sha256, DisableContentSha256: true})
		if err != nil {
			return classify(err)
		}
		parts = append(parts, minio.CompletePart{PartNumber: number, ETag: stored.ETag})
	}
	_, err := b.client.CompleteMultipartUpload(ctx, b.name, key, id, parts, minio.PutObjectOptions{})
	return classify(err)
}
