/* Giving a bucket its space back: deleting the segments that were retired, and those that a killed
 * writer sent and no head ever named. */
#include "base/hash.h"
#include "base/map.h"
#include "remote/private.h"

#define LISTING_MAX (16 * MIB)
#define DELETE_AGAIN_AFTER (600 * NANOSECONDS)

struct segment_list {
    struct remote_file *file;
    struct segment *all;
    size_t count, capacity;
};

static uint64_t segment_key(struct segment segment)
{
    return HASH_OF(segment.start, segment.id);
}

/* ---- Deleting ---- */

static int segment_delete(void *context, size_t index)
{
    const struct segment_list *list = context;
    char name[SEGMENT_NAME_SIZE];

    segment_name(list->all[index], name);
    return client_delete(&list->file->client, name);
}

static bool is_due(const struct retired_segment *retired, uint64_t now, uint64_t sequence)
{
    return retired->expiry <= now && retired->since <= sequence;
}

int retired_delete(struct remote_file *file)
{
    struct segment_list due = {.file = file};
    struct head *head = &file->head;
    uint64_t now = (uint64_t)time(NULL);
    size_t kept = 0;

    pthread_mutex_lock(&file->writer.deleting);
    pthread_mutex_lock(&file->lock);
    uint64_t sequence = file->writer.stored.sequence;
    size_t seen = head->retired_count;
    int error = 0;
    for (size_t i = 0; i < seen && !error; i++)
        if (is_due(&head->retired[i], now, sequence))
            error = ARRAY_APPEND(due.all, due.count, due.capacity, head->retired[i].segment);
    pthread_mutex_unlock(&file->lock);
    if (!error && due.count && !(error = pool_each(file->pool, due.count, segment_delete, &due))) {
        pthread_mutex_lock(&file->lock);
        for (size_t i = 0; i < head->retired_count; i++)
            if (i >= seen || !is_due(&head->retired[i], now, sequence))
                head->retired[kept++] = head->retired[i];
        head->retired_count = kept;
        file->writer.changed = true;
        pthread_mutex_unlock(&file->lock);
    }
    pthread_mutex_unlock(&file->writer.deleting);
    free(due.all);
    return error;
}

void janitor_tick(void *context)
{
    struct remote_file *file = context;

    if (clock_ns(CLOCK_MONOTONIC) < file->writer.delete_after)
        return;
    int error = retired_delete(file);
    if (!error)
        return;
    file->writer.delete_after = clock_ns(CLOCK_MONOTONIC) + DELETE_AGAIN_AFTER;
    struct warner warner = client_warner(&file->client);
    if (error != -ETIMEDOUT && error != -ECANCELED)
        warner_say(&warner, "old segments of %s stay: %s", file->client.name, error_text());
}

/* ---- Segments that no head names ---- */

/* Adds the segments on a page of a listing, and leaves the last name in `after`. */
static int page_take(struct segment_list *list, const char *text, char after[SEGMENT_NAME_SIZE])
{
    const ptrdiff_t length = SEGMENT_NAME_SIZE - 1;
    struct segment segment;
    int error = 0;

    for (const char *end = text; !error && (end = strstr(end + 1, "</Key>"));) {
        if (end - text <= length || end[-length - 1] != '/' ||
            !segment_parse_name(end - length, &segment))
            continue;
        segment_name(segment, after);
        error = ARRAY_APPEND(list->all, list->count, list->capacity, segment);
    }
    return error;
}

static int segments_list(struct segment_list *list)
{
    char after[SEGMENT_NAME_SIZE] = "";
    struct http_response response;
    struct buffer page = {0};
    int error = 0;

    for (bool more = true; more && !error;) {
        size_t before = list->count;
        error = client_get(&list->file->client, (struct client_request){.after = after},
                           LISTING_MAX, &page, &response);
        buffer_printf(&page, " ");
        if (!error && !(error = buffer_status(&page)))
            error = page_take(list, (const char *)page.data, after);
        more = list->count > before && strstr((const char *)page.data, "<IsTruncated>true");
    }
    buffer_free(&page);
    return error;
}

/* With the lock. */
static int strays_retire(struct head *head, const struct segment_list *listed)
{
    struct map known = {0};
    int error = 0;

    for (size_t i = 0; i < head->part_count && !error; i++)
        error = map_add(&known, segment_key(head->parts[i].segment), head);
    for (size_t i = 0; i < head->retired_count && !error; i++)
        error = map_add(&known, segment_key(head->retired[i].segment), head);
    for (size_t i = 0; i < head->pack_count && !error; i++)
        error = map_add(&known, segment_key(head->packs[i]), head);
    for (size_t i = 0; i < listed->count && !error; i++)
        if (listed->all[i].id != head->writer && !map_get(&known, segment_key(listed->all[i])))
            error = head_retire(head, listed->all[i], 0);
    map_free(&known);
    return error;
}

/* A head that is stored after the listing proves that nothing in that is a later writer's, and has
 * the pack that was on its way. Retired segments are deleted only after one more. */
static int strays_sweep(struct remote_file *file)
{
    struct segment_list listed = {.file = file};

    int error = segments_list(&listed);
    if (error == -EACCES) { /* All else can be freed without a listing. */
        struct warner warner = client_warner(&file->client);
        warner_say(&warner, "segments that a killed writer left in %s stay: %s", file->client.name,
                   error_text());
        error = 0;
    } else if (!error && !(error = publisher_await(file, true))) {
        pthread_mutex_lock(&file->lock);
        error = strays_retire(&file->head, &listed);
        pthread_mutex_unlock(&file->lock);
    }
    free(listed.all);
    return error;
}

int remote_reclaim(void *context)
{
    struct remote_file *file = context;
    /* The segments of an archive that is being built lie among those of the one it will replace. */
    bool sweeps = !file->writer.swept && !file->client.is_working;

    int result = publisher_await(file, false);
    if (!result && sweeps && !(result = strays_sweep(file)))
        file->writer.swept = true;
    if (!result)
        result = segments_rewrite(file);
    if (result > 0 || (!result && sweeps))
        result = publisher_await(file, true);
    return result ? result : retired_delete(file);
}
