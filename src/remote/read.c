/* Reading the log: from the spool, a pack, the cache, or else ranges of objects. */
#include "base/hash.h"
#include "remote/private.h"

enum {
    HINT_MAX = 8 << 20, /* For one request. Each costs a store as much as a further MiB or two. */
    STREAM_STEP = 2 << 20,
    WAKE_EVERY = 16, /* Blocks. */
    HINTS_MAX = 1 << 16,
    STREAM_AHEAD = 16 << 20,
};

static_assert((int)SEGMENT_MAX <= (int)CACHE_OBJECT_MAX, "the cache takes a segment as one object");

/* Bytes of an object. A plain archive counts as a row of objects, as large as the cache takes. */
struct object_range {
    struct segment segment;
    uint64_t at, size;
};

/* A request for a run of blocks. What `range` has of them also goes to `out`, unless that is NULL.
 */
struct block_fetch {
    struct list link;
    struct remote_file *file;
    const struct cached_object *cached;
    struct object_range range;
    uint8_t *out;
    size_t first, end;
    size_t arrived;      /* lock: the blocks before it are in the cache. */
    size_t next, filled; /* The block that is arriving, and how much of it has. */
    uint8_t block[CACHE_BLOCK];
};

static struct cached_object segment_open(struct remote_file *file, struct segment segment)
{
    return cached_open(&file->cache,
                       HASH_OF(file->cache_seed, segment.start, segment.id, segment.size));
}

static size_t block_length(struct segment segment, size_t block)
{
    return min_u64(CACHE_BLOCK, segment.size - block * CACHE_BLOCK);
}

/* Copies what a block has of `range` to its place in `out`. */
static void block_copy(struct object_range range, size_t block, const uint8_t *data, uint8_t *out)
{
    uint64_t start = block * CACHE_BLOCK, from = max_u64(start, range.at);
    uint64_t to = min_u64(start + CACHE_BLOCK, range.at + range.size);

    memcpy(out + (from - range.at), data + (from - start), to - from);
}

void segment_cache(struct remote_file *file, struct segment segment, const struct http_body *body)
{
    struct cached_object cached = segment_open(file, segment);
    uint8_t data[CACHE_BLOCK];

    for (size_t block = 0; cached.fd >= 0 && block * CACHE_BLOCK < segment.size; block++) {
        size_t size = block_length(segment, block), at = block * CACHE_BLOCK;
        if (body->data || pread(body->fd, data, size, (off_t)at) == (ssize_t)size)
            cached_write(&cached, block, body->data ? body->data + at : data, size);
    }
    cached_close(&cached);
}

/* ---- Fetching ---- */

static int changed_under_reader(struct remote_file *file)
{
    pthread_mutex_lock(&file->lock);
    file->replaced = true;
    pthread_mutex_unlock(&file->lock);
    return fail(-EREPLACED, "it was replaced while it was being read; open it again");
}

/* Where in its object a fetch starts, and how much it asks for. */
static struct byte_range fetch_range(const struct block_fetch *fetch)
{
    uint64_t base = fetch->file->is_plain ? fetch->range.segment.start : 0;

    return (struct byte_range){base + fetch->first * CACHE_BLOCK,
                               base + min_u64(fetch->end * CACHE_BLOCK, fetch->range.segment.size)};
}

static int fetch_begin(struct block_fetch *fetch, const struct http_response *response)
{
    struct remote_file *file = fetch->file;
    struct byte_range range = fetch_range(fetch);

    fetch->next = fetch->first;
    fetch->filled = 0;
    int error = response_check_range(response, range.start, range.end - range.start);
    if (!error && file->is_plain &&
        (response->total != file->head.size || strcmp(response_version(response), file->etag) != 0))
        return changed_under_reader(file);
    return error;
}

static int fetch_take(void *context, const struct http_response *response, const uint8_t *data,
                      size_t size)
{
    struct block_fetch *fetch = context;
    int error = response->received ? 0 : fetch_begin(fetch, response);

    for (size_t step; size && fetch->next < fetch->end && !error; data += step, size -= step) {
        size_t length = block_length(fetch->range.segment, fetch->next);
        const uint8_t *whole = data;
        step = min_u64(size, length - fetch->filled);
        if (step < length)
            whole = (uint8_t *)memcpy(fetch->block + fetch->filled, data, step) - fetch->filled;
        if ((fetch->filled += step) < length)
            continue;
        if (fetch->out)
            block_copy(fetch->range, fetch->next, whole, fetch->out);
        cached_write(fetch->cached, fetch->next++, whole, length);
        fetch->filled = 0;
    }
    if (fetch->next >= fetch->arrived + WAKE_EVERY) {
        pthread_mutex_lock(&fetch->file->lock);
        fetch->arrived = fetch->next;
        pthread_cond_broadcast(&fetch->file->changed);
        pthread_mutex_unlock(&fetch->file->lock);
    }
    return error;
}

static int fetch_run(struct block_fetch *fetch)
{
    struct remote_file *file = fetch->file;
    struct byte_range range = fetch_range(fetch);
    struct http_response response;
    char name[SEGMENT_NAME_SIZE];
    struct client_request request = {
        {"GET", range.start, range.end - range.start, .sink = fetch_take, .context = fetch},
        .segment = file->is_plain ? NULL : name,
        .once = !fetch->out};

    segment_name(fetch->range.segment, name);
    int error = client_run(&file->client, request, &response);
    if (file->is_plain && (error == -ENOENT || (!error && response.status == HTTP_NO_SUCH_RANGE)))
        return changed_under_reader(file);
    if (error || fetch->next == fetch->end)
        return error;
    if (response.status == HTTP_NO_SUCH_RANGE || response.total < range.end)
        return fail(-EIO, "its segment %s is cut short", name);
    return fail(-EREMOTEIO, "the server sends less than the range that it was asked for");
}

/* With the lock. */
static bool is_on_its_way(struct remote_file *file, uint64_t key, size_t block)
{
    for (struct list *link = file->fetches.next; link != &file->fetches; link = link->next) {
        const struct block_fetch *fetch = CONTAINER_OF(link, struct block_fetch, link);
        if (fetch->cached->key == key && block >= fetch->arrived && block < fetch->end)
            return true;
    }
    return false;
}

/* Fetches a block that the cache lacks, with those after it that no one has or is fetching. If
 * another thread has that in hand, it returns at once. Gives the block to go on with. */
static ssize_t blocks_fetch(struct block_fetch *fetch, size_t block, bool is_bad)
{
    struct remote_file *file = fetch->file;
    size_t last = (fetch->range.at + fetch->range.size - 1) / CACHE_BLOCK, end = block;
    uint64_t key = fetch->cached->key;

    pthread_mutex_lock(&file->lock);
    while (end <= last && !is_on_its_way(file, key, end) &&
           ((end == block && is_bad) || !cached_has(fetch->cached, end)))
        end++;
    fetch->first = fetch->next = fetch->arrived = block;
    fetch->end = end;
    if (end > block)
        list_append(&file->fetches, &fetch->link);
    pthread_mutex_unlock(&file->lock);
    if (end == block)
        return (ssize_t)block;
    int error = fetch_run(fetch);
    pthread_mutex_lock(&file->lock);
    list_remove(&fetch->link);
    pthread_cond_broadcast(&file->changed);
    pthread_mutex_unlock(&file->lock);
    return error ? error : (ssize_t)end;
}

static void block_await(const struct block_fetch *fetch, size_t block)
{
    struct remote_file *file = fetch->file;

    pthread_mutex_lock(&file->lock);
    while (is_on_its_way(file, fetch->cached->key, block))
        pthread_cond_wait(&file->changed, &file->lock);
    pthread_mutex_unlock(&file->lock);
}

static bool block_read(struct block_fetch *fetch, size_t block)
{
    struct object_range range = fetch->range;
    size_t length = block_length(range.segment, block);
    uint64_t start = block * CACHE_BLOCK;

    if (start >= range.at && start + length <= range.at + range.size)
        return cached_read(fetch->cached, block, fetch->out + (start - range.at), length);
    if (!cached_read(fetch->cached, block, fetch->block, length))
        return false;
    block_copy(range, block, fetch->block, fetch->out);
    return true;
}

/* Gets a block that was in the cache or on its way. */
static ssize_t block_collect(struct block_fetch *fetch, size_t block)
{
    ssize_t next = (ssize_t)block;

    while (next == (ssize_t)block) {
        block_await(fetch, block);
        next = block_read(fetch, block) ? next + 1 : blocks_fetch(fetch, block, true);
    }
    return next;
}

/* With a NULL `out`, it only fills the cache. It asks for all that is missing before it waits for
 * others, as neighbouring reads share a block and would otherwise go one after the other. */
static int object_read(struct remote_file *file, struct object_range range, uint8_t *out)
{
    struct cached_object cached = segment_open(file, range.segment);
    ssize_t first = (ssize_t)(range.at / CACHE_BLOCK), block = first;
    ssize_t end = (ssize_t)((range.at + range.size - 1) / CACHE_BLOCK + 1);
    bool fetched[CACHE_OBJECT_MAX / CACHE_BLOCK] = {0};
    struct block_fetch fetch;

    fetch.file = file, fetch.cached = &cached, fetch.range = range, fetch.out = out;
    while (block >= 0 && block < end && (out || cached.fd >= 0)) {
        ssize_t next = cached_has(&cached, block) ? block : blocks_fetch(&fetch, block, false);
        for (ssize_t done = block; done < next; done++)
            fetched[done] = true;
        block = next == block ? block + 1 : next;
    }
    for (block = block < 0 ? block : first; out && block >= 0 && block < end;)
        block = fetched[block] ? block + 1 : block_collect(&fetch, block);
    cached_close(&cached);
    return block < 0 ? (int)block : 0;
}

/* ---- Finding bytes ---- */

/* With the lock: where segments have the bytes at `offset`. A hole has a segment of no size. */
static struct object_range object_locate(const struct remote_file *file, uint64_t offset,
                                         uint64_t size)
{
    const struct head *head = &file->head;

    if (file->is_plain) {
        uint64_t at = offset % CACHE_OBJECT_MAX, start = offset - at;
        struct segment slice = {start, 0, min_u64(CACHE_OBJECT_MAX, head->size - start)};
        return (struct object_range){slice, at, min_u64(size, slice.size - at)};
    }
    size_t index = head_find(head, offset);
    if (index == head->part_count || head->parts[index].offset > offset) {
        if (index < head->part_count)
            size = min_u64(size, head->parts[index].offset - offset);
        if (head->tail > offset)
            size = min_u64(size, head->tail - offset);
        SPOOL_EACH (&file->spool, spooled)
            if (spooled->segment.start > offset)
                size = min_u64(size, spooled->segment.start - offset);
        return (struct object_range){.size = size};
    }
    const struct segment_part *part = &head->parts[index];
    uint64_t skip = offset - part->offset;
    return (struct object_range){part->segment, part->position + skip,
                                 min_u64(size, part->size - skip)};
}

/* With the lock: how much of a read lies inside the file. */
static uint64_t size_inside(const struct remote_file *file, uint64_t offset, uint64_t size)
{
    uint64_t end = max_u64(file->head.size, file->spool.end);

    return min_u64(size, end - min_u64(end, offset));
}

static const struct spooled_segment *spooled_find(const struct remote_file *file, uint64_t offset)
{
    SPOOL_EACH (&file->spool, spooled)
        if (offset >= spooled->segment.start && offset < spooled_end(spooled))
            return spooled;
    return NULL;
}

/* ---- Reading ahead, into the cache ---- */

struct read_hint {
    struct job job;
    struct remote_file *file;
    struct object_range range;
};

static void hint_run(struct job *job)
{
    struct read_hint *hint = CONTAINER_OF(job, struct read_hint, job);
    struct remote_file *file = hint->file;

    object_read(file, hint->range, NULL);
    free(hint);
    pthread_mutex_lock(&file->lock);
    file->hints--;
    pthread_mutex_unlock(&file->lock);
}

/* With the lock. */
static void hints_submit(struct remote_file *file, struct byte_range range)
{
    range.end = range.start + size_inside(file, range.start, range.end - range.start);
    for (uint64_t at = range.start; at < range.end && file->hints < HINTS_MAX;) {
        const struct spooled_segment *spooled = spooled_find(file, at);
        struct object_range found = object_locate(file, at, min_u64(range.end - at, HINT_MAX));
        struct read_hint *hint = found.segment.size && !spooled ? malloc(sizeof *hint) : NULL;
        at = spooled ? spooled_end(spooled) : at + found.size;
        if (!hint)
            continue;
        *hint = (struct read_hint){.job.run = hint_run, .file = file, .range = found};
        file->hints++;
        pool_submit(file->pool, &hint->job);
    }
}

static bool is_cached(struct remote_file *file, uint64_t offset)
{
    struct object_range range = object_locate(file, offset, 1);

    if (!range.segment.size || spooled_find(file, offset))
        return true;
    struct cached_object cached = segment_open(file, range.segment);
    bool has = cached_has(&cached, range.at / CACHE_BLOCK);
    cached_close(&cached);
    return has;
}

/* With the lock. A round trip calls for a far longer lead than a disk does, but only a stream that
 * was not in the cache to begin with gets one. */
static void stream_advance(struct remote_file *file, uint64_t offset)
{
    struct byte_range *stream = file->streams;

    while (stream < file->streams + STREAMS && (offset < stream->start || offset >= stream->end))
        stream++;
    if (stream == file->streams + STREAMS) {
        if (is_cached(file, offset))
            return;
        stream = &file->streams[file->stream_count++ % STREAMS];
        *stream = (struct byte_range){offset, offset};
    }
    uint64_t lead = min_u64(offset - stream->start + STREAM_STEP, STREAM_AHEAD);
    if (stream->end < offset + lead) {
        hints_submit(file, (struct byte_range){stream->end, offset + lead + STREAM_STEP});
        stream->end = offset + lead + STREAM_STEP;
    }
}

void remote_advise(void *context, enum io_advice advice, uint64_t offset, uint64_t size)
{
    struct remote_file *file = context;

    pthread_mutex_lock(&file->lock);
    size = size_inside(file, offset, size);
    if (size && advice == IO_WILL_STREAM)
        stream_advance(file, offset);
    else
        hints_submit(file, (struct byte_range){offset, offset + size});
    pthread_mutex_unlock(&file->lock);
}

/* ---- Reading ---- */

/* With the lock. */
static size_t packs_read(const struct remote_file *file, void *data, size_t size, uint64_t offset)
{
    if (file->distrusts && offset < file->head.tail)
        return 0;
    size_t count = pack_read(&file->head.pack, data, size, offset);
    for (size_t i = 0; i < PACKS_MAX && !count; i++)
        count = pack_read(&file->packs[i], data, size, offset);
    return count;
}

/* With the lock, which it lets go. */
static ssize_t spooled_read(struct remote_file *file, struct segment segment, void *data,
                            size_t size, uint64_t offset)
{
    int fd = spool_open_segment(&file->spool, segment.start);

    pthread_mutex_unlock(&file->lock);
    if (fd < 0)
        return fd;
    errno = 0;
    ssize_t count = pread(fd, data, min_u64(size, segment.start + segment.size - offset),
                          (off_t)(offset - segment.start));
    if (count <= 0)
        count = spool_failed(&file->spool);
    close(fd);
    return count;
}

/* Gives -ENOENT for a segment that is not there, or -ENODATA if that is known, and tells which. */
static ssize_t read_once(struct remote_file *file, void *data, size_t size, uint64_t offset,
                         struct segment *missing)
{
    pthread_mutex_lock(&file->lock);
    size = size_inside(file, offset, size);
    const struct spooled_segment *spooled = spooled_find(file, offset);
    if (spooled && size)
        return spooled_read(file, spooled->segment, data, size, offset);
    size_t count = size ? packs_read(file, data, size, offset) : 0;
    struct object_range range = {0};
    if (size && !count)
        range = object_locate(file, offset, size);
    if (range.size && size - range.size >= CACHE_BLOCK) /* The rest is asked for meanwhile. */
        hints_submit(file, (struct byte_range){offset + range.size, offset + size});
    bool is_missing = range.segment.id && segment_equal(range.segment, file->missing);
    pthread_mutex_unlock(&file->lock);
    *missing = range.segment;
    if (!range.segment.size) {
        memset(data, 0, range.size);
        return (ssize_t)(count + range.size);
    }
    int error = is_missing ? -ENODATA : object_read(file, range, data);
    return error ? error : (ssize_t)range.size;
}

/* A prune may have moved the bytes, and deleted their segment, since the head was fetched. S3 then
 * refuses a reader that may not list the bucket, as it does most who come by HTTP. */
ssize_t remote_read(void *context, void *data, size_t size, uint64_t offset)
{
    struct remote_file *file = context;
    struct segment missing = {0}, before = {0};
    char name[SEGMENT_NAME_SIZE];
    ssize_t count;

    while (((count = read_once(file, data, size, offset, &missing)) == -ENOENT ||
            (count == -EACCES && !file->is_plain)) &&
           !segment_equal(missing, before)) {
        before = missing;
        int error = remote_refresh(file, true);
        if (error && error != -ENOENT)
            return error;
        if (error || io_url.replaced(file))
            return changed_under_reader(file);
    }
    if (count != -ENOENT && count != -ENODATA)
        return count;
    pthread_mutex_lock(&file->lock);
    file->missing = missing;
    pthread_mutex_unlock(&file->lock);
    segment_name(missing, name);
    return fail(-EIO, "its segment %s is missing", name);
}

int remote_read_all(struct remote_file *file, uint8_t *data, struct byte_range range)
{
    for (uint64_t at = range.start; at < range.end;) {
        ssize_t count = remote_read(file, data + (at - range.start), range.end - at, at);
        if (count <= 0)
            return count ? (int)count : fail(-EIO, "it ends too soon");
        at += (uint64_t)count;
    }
    return 0;
}
