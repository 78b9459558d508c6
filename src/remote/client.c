#include "remote/client.h"

#include "base/hash.h"
#include "base/text.h"
#include "base/url.h"
#include "io/io.h"
#include "remote/settings.h"

#include <poll.h>

#define SEGMENTS ".segments/"
#define MILLISECONDS (NANOSECONDS / 1000)
#define PAUSE_FIRST (50 * MILLISECONDS)
#define PAUSE_MAX (4 * NANOSECONDS)
#define WARN_AFTER (10 * NANOSECONDS)
#define FAULTS_APART (60 * NANOSECONDS) /* Then they belong to two outages. */
#define RENEW_BEFORE (120 * NANOSECONDS)
#define RENEW_EVERY NANOSECONDS

enum { STALL_SECONDS = 30 };

/* ---- URLs ---- */

/* Ends a buffer's life, and gives its text, or NULL for lack of memory. */
static char *text_take(struct buffer *text)
{
    buffer_printf(text, "%s", "");
    if (text->failed)
        buffer_free(text);
    return (char *)text->data;
}

/* Without the end that the name of an archive has while it is being built. */
static int stem_size(const struct client *client, const char *name)
{
    return (int)(strlen(name) - (client->is_working ? strlen(IO_WORKING_SUFFIX) : 0));
}

static void bucket_url_put(struct buffer *url, const struct aws_profile *profile, const char *name)
{
    const char *endpoint = profile->endpoint, *region = profile->region;
    const char *country = text_starts_with(region, "cn-") ? ".cn" : "";

    if (*endpoint)
        buffer_printf(url, "%s%s%s", endpoint, text_ends_with(endpoint, "/") ? "" : "/", name);
    else if (strchr(name, '.')) /* No certificate would match such a host. */
        buffer_printf(url, "https://s3.%s.amazonaws.com%s/%s", region, country, name);
    else
        buffer_printf(url, "https://%s.s3.%s.amazonaws.com%s", name, region, country);
}

static int s3_locate(struct client *client, const char *place)
{
    struct buffer bucket = {0}, object = {0}, segments = {0};
    const char *key = strchrnul(place, '/'), *endpoint = client->profile.endpoint;
    char name[AWS_WORD_MAX];

    snprintf(name, sizeof name, "%.*s", (int)(key - place), place);
    if (!text_is_word(name) || !*key++ || !*key || text_ends_with(key, "/"))
        return fail(-EINVAL, "name a bucket and an object in it, as in s3://bucket/run.epochs");
    /* libcurl would resolve them, and its newer versions sign nothing if told not to. */
    if (strstr(place, "/./") || strstr(place, "/../") || text_ends_with(place, "/.") ||
        text_ends_with(place, "/.."))
        return fail(-EINVAL, "a key cannot have . or .. as a part; name the object without them");
    if (*endpoint && !text_starts_with(endpoint, "http://") &&
        !text_starts_with(endpoint, "https://"))
        return fail(-EINVAL, "AWS_ENDPOINT_URL must start with https:// or http://");
    bucket_url_put(&bucket, &client->profile, name);
    if (!(client->bucket = text_take(&bucket)))
        return fail_memory();
    buffer_printf(&object, "%s/", client->bucket);
    http_escape(&object, key, true);
    buffer_printf(&segments, "%.*s" SEGMENTS, stem_size(client, key), key);
    client->object = text_take(&object);
    client->segments = text_take(&segments);
    client->query = strdup("");
    return client->segments ? 0 : fail_memory();
}

/* With the lock. */
static char *url_for(const struct client *client, const struct client_request *request)
{
    struct buffer url = {0};

    if (request->after) { /* libcurl 7.88 signs a query as it stands, so it must be in order. */
        buffer_printf(&url, "%s/?delimiter=%%2F&list-type=2&prefix=", client->bucket);
        http_escape(&url, client->segments, false);
        if (*request->after) { /* After the prefix itself, SeaweedFS lists nothing. */
            buffer_printf(&url, "&start-after=");
            http_escape(&url, client->segments, false);
            http_escape(&url, request->after, false);
        }
    } else if (request->segment) {
        buffer_printf(&url, "%.*s" SEGMENTS "%s%s", stem_size(client, client->object),
                      client->object, request->segment, client->query);
    } else if (request->http.size && client->redirected && !request->is_retry) {
        /* A retry asks afresh: that server may be down, or the URL good for one range only. */
        buffer_printf(&url, "%s", client->redirected);
    } else {
        buffer_printf(&url, "%s%s", client->object, client->query);
    }
    return text_take(&url);
}

static const char *bearer_for(const char *url)
{
    const char *hub = variable("HF_ENDPOINT") ? variable("HF_ENDPOINT") : "https://huggingface.co";
    size_t size = strlen(hub) - text_ends_with(hub, "/");

    return strncmp(url, hub, size) == 0 && url[size] == '/' ? variable("HF_TOKEN") : NULL;
}

/* With the lock. Hugging Face names a branch, which may move while the archive is being read. */
static void revision_pin(struct client *client, const char *revision)
{
    const char *branch = strstr(client->object, "/resolve/");
    char *pinned;

    if (!branch || !text_is_word(revision))
        return;
    branch += strlen("/resolve/");
    if (asprintf(&pinned, "%.*s%s%s", (int)(branch - client->object), client->object, revision,
                 strchrnul(branch, '/')) < 0)
        return;
    free(client->object);
    client->object = pinned;
}

/* A redirect is kept, since servers limit how often they give one, until it stops working. Returns
 * whether it has. */
static bool redirect_note(struct client *client, const struct client_request *request,
                          struct http_response *response, int error)
{
    pthread_mutex_lock(&client->lock);
    bool ours = !request->segment && request->http.size && !client->is_s3;
    bool lapsed = ours && response->status / 100 == 4 && error && error != -EAGAIN &&
                  !text_starts_with(request->http.url, client->object);
    if (ours && (lapsed || (!error && response->redirected))) {
        free(client->redirected);
        client->redirected = lapsed ? NULL : response->redirected;
        response->redirected = lapsed ? response->redirected : NULL;
    }
    if (ours && !error)
        revision_pin(client, response->revision);
    pthread_mutex_unlock(&client->lock);
    free(response->redirected);
    response->redirected = NULL;
    return lapsed;
}

int client_start(struct client *client, const char *url, int64_t patience)
{
    struct aws_profile *profile = &client->profile;
    size_t size = strcspn(url, "?#");

    pthread_mutex_init(&client->lock, NULL);
    pthread_mutex_init(&client->credentials_lock, NULL);
    if (strlen(url) >= sizeof client->name)
        return fail_plain(-ENAMETOOLONG);
    snprintf(client->name, sizeof client->name, "%s", url);
    url_redact(client->name);
    client->is_s3 = text_starts_with(url, "s3://");
    client->is_working = client->is_s3 && text_ends_with(url, IO_WORKING_SUFFIX);
    client->patience = patience;
    client->http.stall_seconds = (long)min_u64(STALL_SECONDS, patience / NANOSECONDS + 1);
    int error = client->is_s3 ? aws_profile_load(profile) : 0;
    if (!error && client->is_s3)
        error = aws_credentials_load(profile, &client->credentials);
    client->http.certificates =
        *profile->certificates ? profile->certificates : variable("SSL_CERT_FILE");
    if (!error)
        error = http_start(&client->http, *client->credentials.key);
    if (!error && client->is_s3) {
        error = s3_locate(client, url + strlen("s3://"));
    } else if (!error) {
        client->object = strndup(url, size);
        client->query = strdup(url + size);
    }
    return error || (client->object && client->query) ? error : fail_memory();
}

void client_stop(struct client *client)
{
    client->http.stopping = true;
}

void client_end(struct client *client)
{
    http_end(&client->http);
    free(client->bucket);
    free(client->object);
    free(client->query);
    free(client->segments);
    free(client->redirected);
}

uint64_t client_identity(struct client *client, bool segments)
{
    pthread_mutex_lock(&client->lock);
    const char *url = client->object;
    uint64_t identity = hash_64(url, segments ? (size_t)stem_size(client, url) : strlen(url), 0);
    pthread_mutex_unlock(&client->lock);
    return identity;
}

struct warner client_warner(struct client *client)
{
    pthread_mutex_lock(&client->lock);
    struct warner warner = client->warner;
    pthread_mutex_unlock(&client->lock);
    return warner;
}

/* ---- Trying again ---- */

/* Updates `credentials`, after looking for new ones if the store has `refused` these or they are
 * about to expire. Returns whether they changed. If none are found, the store will say so again. */
static bool credentials_take(struct client *client, struct aws_credentials *credentials,
                             bool refused)
{
    struct aws_credentials *shared = &client->credentials, found;
    int64_t now = clock_ns(CLOCK_MONOTONIC);

    pthread_mutex_lock(&client->credentials_lock);
    bool due = refused ? memcmp(credentials, shared, sizeof found) == 0
                       : shared->expiry && shared->expiry < clock_ns(CLOCK_REALTIME) + RENEW_BEFORE;
    if (due && now >= client->credentials_time + (refused ? 1 : 10) * RENEW_EVERY) {
        if (!aws_credentials_load(&client->profile, &found) && *found.key)
            *shared = found;
        client->credentials_time = clock_ns(CLOCK_MONOTONIC);
    }
    bool changed = refused && memcmp(credentials, shared, offsetof(struct aws_credentials, expiry));
    *credentials = *shared;
    pthread_mutex_unlock(&client->credentials_lock);
    return changed;
}

static int attempt(struct client *client, struct client_request request,
                   struct http_response *response)
{
    struct aws_credentials credentials;
    struct failure failure = {0};
    bool renew = false;

    pthread_mutex_lock(&client->lock);
    char *url = url_for(client, &request);
    pthread_mutex_unlock(&client->lock);
    if (!url)
        return fail_memory();
    if (client->is_s3)
        credentials_take(client, &credentials, false);
    request.http.url = url;
    request.http.credentials = client->is_s3 ? &credentials : NULL;
    request.http.region = client->profile.region;
    request.http.bearer = client->is_s3 ? NULL : bearer_for(url);
    request.http.follows = !client->is_s3;
    int error = http_perform(&client->http, &request.http, response);
    if (!error)
        error = response_judge(client, &request.http, response, &renew);
    failure_keep(&failure, error);
    if (redirect_note(client, &request, response, error) ||
        (renew && client->is_s3 && credentials_take(client, &credentials, true)))
        failure.code = -EAGAIN;
    free(url);
    return failure_raise(&failure);
}

/* Keeps track of outages, and tells of long ones. Returns since when the store has been away. */
static int64_t outage_note(struct client *client, int error, int64_t began)
{
    int64_t now = clock_ns(CLOCK_MONOTONIC);

    pthread_mutex_lock(&client->lock);
    if (error != -EAGAIN)
        client->away_since = 0;
    else if (!client->away_since || began - client->last_fault > FAULTS_APART)
        client->away_since = began;
    client->last_fault = now;
    int64_t since = client->away_since;
    bool is_long = since && now - since >= WARN_AFTER, was_long = client->warned;
    client->warned = is_long || (was_long && error);
    struct warner warner = client->warner;
    pthread_mutex_unlock(&client->lock);
    if (is_long && !was_long)
        warner_say(&warner, "%s is out of reach, and is being tried again: %s", client->name,
                   error_text());
    else if (was_long && !error)
        warner_say(&warner, "%s is within reach again", client->name);
    return since;
}

/* Sleeps for between half of `pause` and all of it, so that clients do not come back in step. */
static void back_off(const struct client *client, int64_t pause)
{
    int64_t now = clock_ns(CLOCK_MONOTONIC);
    int64_t end = now + pause / 2 + (int64_t)(HASH_OF((uint64_t)now) % (uint64_t)(pause / 2));

    while (!client->http.stopping && clock_ns(CLOCK_MONOTONIC) < end)
        poll(NULL, 0, PAUSE_FIRST / 4 / MILLISECONDS);
}

int client_run(struct client *client, struct client_request request, struct http_response *response)
{
    int64_t start = clock_ns(CLOCK_MONOTONIC);

    for (int64_t pause = PAUSE_FIRST;; pause = (int64_t)min_u64(2 * pause, PAUSE_MAX)) {
        int64_t began = clock_ns(CLOCK_MONOTONIC);
        int error = attempt(client, request, response);
        int64_t since = outage_note(client, error, began);
        if (error != -EAGAIN || request.once)
            return error;
        int64_t waited = clock_ns(CLOCK_MONOTONIC) - (int64_t)min_u64(start, since);
        /* One stall may outlast the patience, and is no sign yet that the store is away. */
        if (waited >= client->patience && (pause > PAUSE_FIRST || !client->patience))
            return fail(-ETIMEDOUT, "%s, for %" PRId64 " s now", error_text(),
                        waited / NANOSECONDS);
        back_off(client, (int64_t)min_u64(pause, PAUSE_FIRST + client->patience / 4));
        request.is_retry = true;
    }
}

/* ---- Whole objects ---- */

struct download {
    struct buffer *out;
    size_t limit;
    const struct http_request *request;
};

static int download_take(void *context, const struct http_response *response, const uint8_t *data,
                         size_t size)
{
    const struct download *download = context;
    const struct http_request *request = download->request;

    int error = request->size ? response_check_range(response, request->offset, request->size) : 0;
    if (error)
        return error;
    if (max_u64(response->received + size, request->size ? 0 : response->total) > download->limit)
        return fail(-EFBIG, "the server sends far more than expected");
    download->out->size = response->received;
    buffer_put(download->out, data, size);
    return buffer_status(download->out);
}

int client_get(struct client *client, struct client_request request, size_t limit,
               struct buffer *out, struct http_response *response)
{
    request.http.method = "GET";
    request.http.sink = download_take;
    request.http.context = &(struct download){out, limit, &request.http};
    int error = client_run(client, request, response);
    if (error || response->status / 100 != 2 || !response->received)
        out->size = 0;
    return error;
}

int client_put(struct client *client, struct client_request request, struct cursor bytes,
               struct http_response *response)
{
    request.http.method = "PUT";
    request.http.body =
        &(struct http_body){bytes.data, -1, bytes.left, hash_crc(0, bytes.data, bytes.left)};
    return client_run(client, request, response);
}

int client_delete(struct client *client, const char *segment)
{
    struct http_response response;

    int error = client_run(
        client, (struct client_request){.http.method = "DELETE", .segment = segment}, &response);
    return error == -ENOENT ? 0 : error;
}
