/* Requests for one archive's objects: their URLs and credentials, and trying again after a failure.
 * Any thread may make them. An error's text is the cause alone, without the archive's name. */
#pragma once

#include "base/error.h"
#include "remote/http.h"

struct client {
    char name[PATH_MAX]; /* The URL, for messages. */
    bool is_s3;
    bool is_working; /* The archive is being built, to take the place of another. */
    struct aws_profile profile;
    struct http http;
    _Atomic int64_t patience;

    pthread_mutex_t credentials_lock; /* Guards this group. */
    struct aws_credentials credentials;
    int64_t credentials_time; /* Monotonic. */

    pthread_mutex_t lock; /* Guards the rest. */
    struct warner warner;
    char *bucket;                   /* Its URL, for S3. */
    char *object;                   /* The archive's URL, without the query. */
    char *query;                    /* With its "?", or empty. */
    char *segments;                 /* What the keys of the segments start with, for S3. */
    char *redirected;               /* Where ranges of `object` were last found, or NULL. */
    int64_t away_since, last_fault; /* Monotonic times, or 0 while the store answers. */
    bool warned;
};

/* `client` starts zeroed. client_end() must follow, also after a failure. */
int client_start(struct client *client, const char *url, int64_t patience);
void client_end(struct client *client);
/* Ends the requests under way, and fails all later ones. */
void client_stop(struct client *client);
/* The same for all URLs that name this archive, and for no other. With `segments`, it is also the
 * same for an archive that is being built to take its place. */
uint64_t client_identity(struct client *client, bool segments);
/* Whoever listens to this archive's warnings by now. */
struct warner client_warner(struct client *client);

struct client_request {
    struct http_request http;
    const char *segment; /* A name among the segments, or NULL for the archive's own object. */
    const char *after;   /* If not NULL, this lists the segments whose names come after it. */
    bool once;           /* Do not try again; a passing failure gives -EAGAIN. */
    bool is_retry;       /* The client sets this. */
};

enum { HTTP_NOT_MODIFIED = 304, HTTP_CONDITION_FAILED = 412, HTTP_NO_SUCH_RANGE = 416 };

/* Gives 0 for a success and for those three statuses, -ENOENT for a missing object, and -ETIMEDOUT
 * once the store has been away for too long. A sink may get its body again from the start. */
int client_run(struct client *client, struct client_request request,
               struct http_response *response);
/* The same, and replaces the bytes of `out` with the body. One over `limit` gives -EFBIG. */
int client_get(struct client *client, struct client_request request, size_t limit,
               struct buffer *out, struct http_response *response);
/* Stores bytes, on the conditions in the request. */
int client_put(struct client *client, struct client_request request, struct cursor bytes,
               struct http_response *response);
int client_delete(struct client *client, const char *segment);

/* ---- verdict.c ---- */

/* What a status means: 0, -EAGAIN if another try may help, or another error. `renew` tells whether
 * other credentials may. */
int response_judge(const struct client *client, const struct http_request *request,
                   const struct http_response *response, bool *renew);
/* Fails unless a success holds the range that was asked for, or as much of it as exists. */
int response_check_range(const struct http_response *response, uint64_t offset, uint64_t size);
