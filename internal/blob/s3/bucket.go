package s3

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/tamp/tamp/internal/blob"
	"github.com/tamp/tamp/pkg/store"
)

const pageSize = 1000

// s3Bucket is the blob.Backend for a prefix in an S3 bucket.
type s3Bucket struct {
	location
	client *minio.Core
}

// classify adds a store.Code to the error of a request.
func classify(err error) error {
	response, _ := errors.AsType[minio.ErrorResponse](err)
	_, network := errors.AsType[net.Error](err)
	switch status := response.StatusCode; {
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return store.Errorf(store.CodePermission, "%w (check the credentials, and what they allow)", err)
	case response.Code == minio.NoSuchBucket:
		return store.Errorf(store.CodeUnavailable, "%w (create the bucket, or correct the address)", err)
	case status == http.StatusInsufficientStorage:
		return store.Errorf(store.CodeNoSpace, "%w", err)
	case network, errors.Is(err, io.ErrUnexpectedEOF), status >= http.StatusInternalServerError,
		status == http.StatusNotFound, status == http.StatusTooManyRequests:
		return store.Errorf(store.CodeUnavailable, "%w", err)
	}
	return err
}

func (b s3Bucket) Get(ctx context.Context, _ *blob.Call, name string, w io.Writer) error {
	if w == nil {
		_, err := b.client.StatObject(ctx, b.name, b.prefix+name, minio.StatObjectOptions{})
		return b.absentOr(ctx, name, err)
	}
	body, _, _, err := b.client.GetObject(ctx, b.name, b.prefix+name, minio.GetObjectOptions{})
	if err != nil {
		return b.absentOr(ctx, name, err)
	}
	_, err = io.Copy(w, body)
	return classify(errors.Join(err, body.Close()))
}

// absentOr confirms a NoSuchKey by a listing, because the library makes one up for
// any bare 404, such as a proxy's.
func (b s3Bucket) absentOr(ctx context.Context, name string, err error) error {
	if minio.ToErrorResponse(err).Code != minio.NoSuchKey {
		return classify(err)
	}
	key := b.prefix + name
	for first := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: key, Recursive: true, MaxKeys: 1}) {
		if first.Err != nil {
			return classify(first.Err)
		}
		if first.Key == key {
			return store.Errorf(store.CodeUnavailable, "the server lists it, but answers 404; try again")
		}
		break
	}
	if err := ctx.Err(); err != nil { // it ends a listing silently
		return err
	}
	return blob.ErrAbsent
}

func (b s3Bucket) Delete(ctx context.Context, _ *blob.Call, name string) error {
	err := b.client.RemoveObject(ctx, b.name, b.prefix+name, minio.RemoveObjectOptions{})
	err = b.absentOr(ctx, name, err)
	if errors.Is(err, blob.ErrAbsent) {
		return nil
	}
	return err
}

func (b s3Bucket) List(ctx context.Context, c *blob.Call) ([]blob.Object, error) {
	var objects []blob.Object
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix, Recursive: true}) {
		if object.Err != nil {
			return nil, classify(object.Err)
		}
		c.Progress()
		objects = append(objects, blob.Object{Name: strings.TrimPrefix(object.Key, b.prefix), Modified: object.LastModified})
	}
	return objects, ctx.Err()
}

func noSuchUpload(err error) bool { return minio.ToErrorResponse(err).Code == minio.NoSuchUpload }

func (b s3Bucket) Tidy(ctx context.Context, c *blob.Call, cutoff time.Time) error {
	for key, id := "", ""; ; {
		page, err := b.client.ListMultipartUploads(ctx, b.name, b.prefix, key, id, "", pageSize)
		if noSuchUpload(err) { // some servers say so for an empty list
			return nil
		} else if err != nil {
			return classify(err)
		}
		for _, upload := range page.Uploads {
			c.Progress()
			if err := b.abortIfIdle(ctx, upload, cutoff); err != nil && !noSuchUpload(err) {
				return classify(err)
			}
		}
		if !page.IsTruncated || page.NextKeyMarker == key && page.NextUploadIDMarker == id {
			return nil
		}
		key = page.NextKeyMarker
		id = page.NextUploadIDMarker
	}
}

// abortIfIdle aborts an upload under this store's prefix that has received no part since
// cutoff.
func (b s3Bucket) abortIfIdle(ctx context.Context, upload minio.ObjectMultipartInfo, cutoff time.Time) error {
	name, inside := strings.CutPrefix(upload.Key, b.prefix)
	if ours := inside && blob.CheckName(name) == nil; !ours || !upload.Initiated.Before(cutoff) {
		return nil
	}
	for after := 0; ; {
		page, err := b.client.ListObjectParts(ctx, b.name, upload.Key, upload.UploadID, after, pageSize)
		if err != nil {
			return err
		}
		for _, part := range page.ObjectParts {
			if !part.LastModified.Before(cutoff) {
				return nil
			}
		}
		if !page.IsTruncated || page.NextPartNumberMarker <= after {
			return b.client.AbortMultipartUpload(ctx, b.name, upload.Key, upload.UploadID)
		}
		after = page.NextPartNumberMarker
	}
}
