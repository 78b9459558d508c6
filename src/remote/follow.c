/* Fetching an archive's own object: at open, and again to see whether its writer has moved on. */
#include "remote/private.h"

enum { FIRST_READ = 256 << 10 }; /* Most heads fit, and a plain archive wastes no more. */

#define POLL_EVERY NANOSECONDS
#define WEB_POLL_EVERY (5 * NANOSECONDS) /* Web servers limit how often they are asked. */

const char *response_version(const struct http_response *response)
{
    return *response->etag ? response->etag : response->modified;
}

static int head_parse(struct found_object *found, const struct http_response *response)
{
    struct cursor bytes = cursor_over(found->bytes.data, found->bytes.size);

    snprintf(found->etag, sizeof found->etag, "%s", response_version(response));
    found->is_plain = !head_starts(bytes);
    found->head.size = response->status == HTTP_NO_SUCH_RANGE ? 0 : response->total;
    return found->is_plain ? 0 : head_take(bytes, &found->head);
}

int object_find(struct remote_file *file, struct found_object *found)
{
    struct client_request request = {.http.size = FIRST_READ};
    struct http_response response;

    int error = client_get(&file->client, request, FIRST_READ, &found->bytes, &response);
    if (!error && response.total > found->bytes.size &&
        head_starts(cursor_over(found->bytes.data, found->bytes.size)))
        error = client_get(&file->client, (struct client_request){0}, PACKED_MAX, &found->bytes,
                           &response);
    return error ? error : head_parse(found, &response);
}

void found_free(struct found_object *found)
{
    buffer_free(&found->bytes);
    head_free(&found->head);
    *found = (struct found_object){0};
}

void object_adopt(struct remote_file *file, struct found_object *found)
{
    pthread_mutex_lock(&file->lock);
    head_free(&file->head);
    file->head = found->head;
    memcpy(file->etag, found->etag, sizeof file->etag);
    pthread_mutex_unlock(&file->lock);
    found->head = (struct head){0};
}

static int pack_load(void *context, size_t index)
{
    struct remote_file *file = context;
    struct segment segment = file->head.packs[index];
    struct buffer frame = {0}, plain = {0};
    struct http_response response;
    char name[SEGMENT_NAME_SIZE];

    segment_name(segment, name);
    int error = client_get(&file->client, (struct client_request){.segment = name},
                           min_u64(segment.size, PACKED_MAX), &frame, &response);
    if (!error)
        error = frame_take(cursor_over(frame.data, frame.size), &plain);
    struct cursor in = cursor_over(plain.data, plain.size);
    if (error || pack_take(&in, &file->packs[index]))
        pack_free(&file->packs[index]);
    buffer_free(&frame);
    buffer_free(&plain);
    return 0;
}

void packs_load(struct remote_file *file)
{
    if (file->head.pack_count)
        pool_each(file->pool, file->head.pack_count, pack_load, file);
}

/* With `refreshing`, under which only this thread changes the head. */
static int head_poll(struct remote_file *file, bool once)
{
    struct client_request request = {.once = once};
    struct found_object found = {0};
    struct http_response response;

    request.http.if_none_match = strchr(file->etag, '"') ? file->etag : NULL;
    /* A plain archive that took its place is told by its size, and not downloaded. */
    int error = client_get(&file->client, request, PACKED_MAX, &found.bytes, &response);
    if (!error && response.status == HTTP_NOT_MODIFIED)
        goto out;
    if (!error)
        error = head_parse(&found, &response);
    if (error == -EFBIG || (!error && (found.is_plain || found.head.log != file->head.log ||
                                       found.head.size < file->head.size))) {
        pthread_mutex_lock(&file->lock);
        file->replaced = true;
        pthread_mutex_unlock(&file->lock);
        error = 0;
    } else if (!error) {
        object_adopt(file, &found);
    }
out:
    found_free(&found);
    return error;
}

int remote_refresh(void *context, bool now)
{
    struct remote_file *file = context;

    if (file->writes || file->is_plain || file->is_unsent)
        return 0;
    pthread_mutex_lock(&file->refreshing);
    if (now || clock_ns(CLOCK_MONOTONIC) >= file->next_poll) {
        file->poll_failure.code = 0;
        failure_keep(&file->poll_failure, head_poll(file, !now));
        file->next_poll =
            clock_ns(CLOCK_MONOTONIC) + (file->client.is_s3 ? POLL_EVERY : WEB_POLL_EVERY);
    }
    int error = failure_raise(&file->poll_failure);
    pthread_mutex_unlock(&file->refreshing);
    /* The client tells of an outage that lasts. */
    return error == -EAGAIN ? 0 : error;
}
