/* One HTTP request, through libcurl. That is loaded when it is first needed, since it brings some
 * thirty other libraries, which would slow the start of every local command. */
#pragma once

#include "base/buffer.h"
#include "remote/aws.h"

enum { ETAG_MAX = 160, HTTP_WORD_MAX = 80 };

/* What the requests for one archive have in common. */
struct http {
    const char *certificates; /* A file, or NULL for libcurl's own. */
    long stall_seconds;       /* A transfer ends if nothing moves for this long. */
    atomic_bool stopping;     /* Ends all transfers. */
    bool started;
};

struct http_response {
    long status;
    char etag[ETAG_MAX], modified[HTTP_WORD_MAX];
    char region[HTTP_WORD_MAX];   /* Of the bucket, if the store says so. */
    char revision[HTTP_WORD_MAX]; /* The commit of a Hugging Face repository. */
    bool ranged;                  /* It has a Content-Range, which gives the next two. */
    uint64_t first, total;        /* Otherwise `total` is the length of the body, if known. */
    uint64_t received;
    char complaint[1024]; /* The start of the body of a failure. It may quote secrets. */
    char *redirected;     /* Where redirects led, or NULL. The caller frees it. */
};

/* Takes a piece of the body of a success, at `response->received`. An error ends the transfer. */
typedef int http_sink(void *context, const struct http_response *response, const uint8_t *data,
                      size_t size);

/* What a PUT sends: `data`, or if that is NULL, the start of the file `fd`. */
struct http_body {
    const uint8_t *data;
    int fd;
    size_t size;
    uint32_t crc;
};

struct http_request {
    const char *method;
    uint64_t offset, size; /* A range, unless `size` is 0. */
    const char *if_match, *if_none_match;
    const struct http_body *body;
    http_sink *sink;
    void *context;

    /* The client sets these. */
    const char *url;
    const struct aws_credentials *credentials; /* To sign with, for `region`. */
    const char *region;
    const char *bearer;
    bool follows; /* Redirects. */
};

/* Loads libcurl. With `signs`, it must be one that can sign for S3. */
int http_start(struct http *http, bool signs);
void http_end(struct http *http);
/* Adds text to a URL, with %XX for all but letters, digits, "-._~" and perhaps slashes. */
void http_escape(struct buffer *url, const char *text, bool keep_slashes);

/* Gives 0 for any whole response, -EAGAIN if another try may help, or the sink's error. */
int http_perform(struct http *http, const struct http_request *request,
                 struct http_response *response);
