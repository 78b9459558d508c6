/* Opening and closing an archive at a URL, and the table of its operations. */
#include "base/hash.h"
#include "base/text.h"
#include "remote/private.h"

/* A store that has never answered is more likely misnamed than away. */
#define FIRST_PATIENCE (15 * NANOSECONDS)
#define LAST_PATIENCE (5 * NANOSECONDS) /* For tidying up. */

enum { HINT_THREADS = 16, LEAD_MAX = 256 << 20 };

static void patience_limit(struct remote_file *file, int64_t most)
{
    file->client.patience = (int64_t)min_u64(file->settings.patience, most);
}

static void writer_close(struct remote_file *file)
{
    struct remote_writer *writer = &file->writer;

    patience_limit(file, LAST_PATIENCE);
    pthread_mutex_lock(&file->lock);
    bool is_well = writer->publishing && !writer->trouble.code && !writer->stopped.code &&
                   writer->stored.size >= writer->offered;
    pthread_mutex_unlock(&file->lock);
    if (is_well && !retired_delete(file)) {
        pthread_mutex_lock(&file->lock);
        bool changed = writer->changed;
        pthread_mutex_unlock(&file->lock);
        if (changed)
            publisher_await(file, true);
    }
    client_stop(&file->client);
    bool started = writer->publishing;
    publisher_stop(file);
    if (started && !writer->stopped.code && writer->stored.size >= file->spool.state.offered)
        spool_clear(&file->spool);
}

static void remote_close(void *context)
{
    struct remote_file *file = context;
    struct failure kept = {0};

    failure_keep(&kept, -EINTR); /* The caller's error text stays. */
    if (file->writes)
        writer_close(file);
    client_stop(&file->client);
    pool_free(file->pool);
    spool_close(&file->spool);
    cache_end(&file->cache);
    client_end(&file->client);
    head_free(&file->head);
    for (size_t i = 0; i < PACKS_MAX; i++)
        pack_free(&file->packs[i]);
    ranges_free(&file->writer.opening);
    ranges_free(&file->writer.holes);
    buffer_free(&file->writer.patch.bytes);
    pthread_cond_destroy(&file->changed);
    free(file);
    failure_raise(&kept);
}

static struct remote_file *file_new(void)
{
    struct remote_file *file = calloc(1, sizeof *file);
    pthread_condattr_t monotonic;

    if (!file)
        return NULL;
    file->cache.folder = -1;
    pthread_mutex_init(&file->lock, NULL);
    pthread_mutex_init(&file->refreshing, NULL);
    pthread_mutex_init(&file->writer.deleting, NULL);
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&file->changed, &monotonic);
    list_init(&file->fetches);
    spool_init(&file->spool);
    return file;
}

static int reader_start(struct remote_file *file)
{
    struct found_object found = {0};

    int error = object_find(file, &found);
    if (!error && !found.is_plain && !found.head.size)
        error = fail(-ENOENT, "its first writer has stored nothing yet");
    if (!error) {
        file->is_plain = found.is_plain;
        object_adopt(file, &found);
        file->next_poll = clock_ns(CLOCK_MONOTONIC) + NANOSECONDS;
    }
    /* That request may have pinned a revision, which changes the URL. */
    file->cache_seed = client_identity(&file->client, true);
    if (!error && file->is_plain) {
        /* Without a version, nothing says that it is still what was cached. */
        if (!*file->etag)
            cache_isolate(&file->cache);
        file->cache_seed = hash_text(file->etag, file->cache_seed + file->head.size);
        /* Its start came with the first answer, and has the header. */
        uint8_t *room = found.bytes.size ? pack_extend(&file->head.pack,
                                                       (struct byte_range){0, found.bytes.size})
                                         : NULL;
        if (room)
            memcpy(room, found.bytes.data, found.bytes.size);
    }
    found_free(&found);
    return error;
}

static int file_start(struct remote_file *file, const char *url, enum io_mode mode)
{
    char origin[PATH_MAX];

    file->is_unsent = text_starts_with(url, URL_UNSENT);
    int error = remote_settings_read(&file->settings);
    if (!error && file->is_unsent) {
        error = mode == IO_READ
                    ? spool_open_unsent(&file->spool, url + strlen(URL_UNSENT), origin, &file->head)
                    : fail(-EROFS, "unsent saves can only be read; use -o ro");
        url = origin;
    }
    if (error || (error = client_start(&file->client, url, file->settings.patience)) ||
        (error = pool_new(HINT_THREADS, &file->pool)))
        return error;
    patience_limit(file, FIRST_PATIENCE);
    cache_start(&file->cache, file->settings.cache_size);
    file->cache_seed = client_identity(&file->client, true);
    file->writes = mode != IO_READ;
    if (!file->is_unsent)
        error = file->writes ? writer_take_over(file, mode) : reader_start(file);
    if (!error)
        packs_load(file);
    patience_limit(file, INT64_MAX);
    return error || !file->writes ? error : publisher_start(file);
}

static int remote_open(const struct io *io, const char *path, enum io_mode mode, void **result)
{
    struct remote_file *file = file_new();

    (void)io;
    if (!file)
        return fail_memory();
    int error = file_start(file, path, mode);
    if (error)
        remote_close(file);
    else
        *result = file;
    return error;
}

static int64_t remote_size(void *context)
{
    struct remote_file *file = context;

    pthread_mutex_lock(&file->lock);
    uint64_t size = max_u64(file->head.size, file->spool.end);
    pthread_mutex_unlock(&file->lock);
    return (int64_t)size;
}

static uint64_t remote_whole(void *context)
{
    struct remote_file *file = context;

    pthread_mutex_lock(&file->lock);
    uint64_t size = file->is_plain ? 0 : file->writes ? file->writer.stored.size : file->head.size;
    pthread_mutex_unlock(&file->lock);
    return size;
}

static uint64_t remote_stored(void *context)
{
    struct remote_file *file = context;
    const struct head *head = &file->head;

    pthread_mutex_lock(&file->lock);
    uint64_t size = head->size - min_u64(head->tail, head->size); /* All of a plain archive. */
    for (size_t i = 0; i < head->part_count; i++)
        size += head->parts[i].position ? 0 : head->parts[i].segment.size;
    pthread_mutex_unlock(&file->lock);
    return size;
}

static uint64_t remote_identity(void *context)
{
    struct remote_file *file = context;

    pthread_mutex_lock(&file->lock);
    uint64_t identity = file->head.log;
    pthread_mutex_unlock(&file->lock);
    return identity;
}

static uint64_t remote_lead(void *context)
{
    const struct remote_file *file = context;

    return file->cache.folder < 0 ? 0 : min_u64(file->cache.limit / 4, LEAD_MAX);
}

static bool remote_replaced(void *context)
{
    struct remote_file *file = context;

    pthread_mutex_lock(&file->lock);
    bool replaced = file->replaced;
    pthread_mutex_unlock(&file->lock);
    return replaced;
}

static void remote_listen(void *context, struct warner warner)
{
    struct remote_file *file = context;

    pthread_mutex_lock(&file->client.lock);
    file->client.warner = warner;
    pthread_mutex_unlock(&file->client.lock);
    if (file->writes)
        spool_report(&file->spool, file->client.name, &warner);
}

static void remote_distrust(void *context)
{
    struct remote_file *file = context;

    pthread_mutex_lock(&file->lock);
    file->distrusts = true;
    pthread_mutex_unlock(&file->lock);
    cache_isolate(&file->cache);
}

static const char *remote_lock_path(void *context)
{
    return ((struct remote_file *)context)->spool.lock_path;
}

static const struct io_remote remote_table = {
    .listen = remote_listen,
    .refresh = remote_refresh,
    .whole = remote_whole,
    .stored = remote_stored,
    .lead = remote_lead,
    .identity = remote_identity,
    .distrust = remote_distrust,
    .lock_path = remote_lock_path,
    .check = remote_check,
    .await_room = remote_await_room,
    .offer = remote_offer,
    .deliver = remote_deliver,
    .reclaim = remote_reclaim,
    .install = remote_install,
    .discard = remote_discard,
};

const struct io io_url = {
    .open = remote_open,
    .close = remote_close,
    .read = remote_read,
    .size = remote_size,
    .advise = remote_advise,
    .replaced = remote_replaced,
    .writer = &remote_writer_table,
    .remote = &remote_table,
};
