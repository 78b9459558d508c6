#include "remote/spool.h"

#include "base/hash.h"
#include "base/path.h"
#include "base/text.h"
#include "base/url.h"
#include "io/io.h"
#include "remote/settings.h"

#define SPOOL "spool"
#define UNSENT "unsent-"

enum { NAME_SIZE = 17, PARTS_MAX = 8, OWNER_ONLY = S_IRUSR | S_IWUSR };

int spool_failed(const struct spool *spool)
{
    int number = errno;

    /* -ENOENT would pass for a missing archive. */
    return fail(number && number != ENOENT ? -number : -ENOMEDIUM,
                "its spool in %s fails: %s; make room there, or set XDG_STATE_HOME", spool->home,
                number ? error_name(number) : "a file is cut short");
}

struct spooled_segment *spool_after(const struct spool *spool, const struct spooled_segment *last)
{
    struct list *link = last ? last->link.next : spool->segments.next;

    return link == &spool->segments ? NULL : CONTAINER_OF(link, struct spooled_segment, link);
}

struct spooled_segment *spool_filling(const struct spool *spool)
{
    return spool->filling < 0
               ? NULL
               : CONTAINER_OF(spool->segments.previous, struct spooled_segment, link);
}

/* ---- Its files ---- */

static const char *file_name(uint64_t start, char name[NAME_SIZE])
{
    snprintf(name, NAME_SIZE, "%016" PRIx64, start);
    return name;
}

static int file_open(const struct spool *spool, const char *name, int flags)
{
    int fd = openat(spool->folder, name, flags | O_CLOEXEC, OWNER_ONLY);

    return fd < 0 ? spool_failed(spool) : fd;
}

static int file_write(const struct spool *spool, int fd, struct cursor bytes)
{
    ssize_t count = pwrite(fd, bytes.data, bytes.left, 0);

    errno = count < 0 ? errno : ENOSPC;
    return count == (ssize_t)bytes.left ? 0 : spool_failed(spool);
}

static int file_store(const struct spool *spool, const char *name, int flags, struct cursor bytes)
{
    int fd = file_open(spool, name, O_WRONLY | O_CREAT | flags);

    if (fd < 0)
        return fd;
    int error = file_write(spool, fd, bytes);
    close(fd);
    return error;
}

static int file_load(const struct spool *spool, const char *name, struct buffer *out)
{
    struct stat status;
    int fd = file_open(spool, name, O_RDONLY);

    if (fd < 0)
        return fd;
    uint8_t *room = fstat(fd, &status) ? NULL : buffer_extend(out, (size_t)status.st_size);
    int error = room && read(fd, room, out->size) == status.st_size ? 0 : spool_failed(spool);
    close(fd);
    return error;
}

int spool_save_state(struct spool *spool)
{
    return file_write(spool, spool->state_file, cursor_over(&spool->state, sizeof spool->state));
}

/* A kill or a power loss leaves the old bytes or the new. */
static int file_replace(const struct spool *spool, const char *name, struct cursor bytes)
{
    int error = file_store(spool, "new", O_TRUNC | O_DSYNC, bytes);

    if (!error && renameat(spool->folder, "new", spool->folder, name))
        return spool_failed(spool);
    return error;
}

int spool_save_head(const struct spool *spool, struct cursor bytes)
{
    return file_replace(spool, "head", bytes);
}

static int head_load(const struct spool *spool, struct head *head)
{
    struct buffer bytes = {0};

    int error = file_load(spool, "head", &bytes);
    if (!error)
        error = head_take(cursor_over(bytes.data, bytes.size), head);
    buffer_free(&bytes);
    return error;
}

/* ---- Opening ---- */

void spool_init(struct spool *spool)
{
    *spool = (struct spool){.folder = -1, .state_file = -1, .filling = -1};
    list_init(&spool->segments);
}

static void folder_leave(struct spool *spool)
{
    const int fds[] = {spool->folder, spool->state_file, spool->filling};

    for (size_t i = 0; i < COUNT_OF(fds); i++)
        if (fds[i] >= 0)
            close(fds[i]);
    spool->folder = spool->state_file = spool->filling = -1;
    while (!list_empty(&spool->segments))
        free(CONTAINER_OF(list_pop(&spool->segments), struct spooled_segment, link));
    spool->end = spool->used = 0;
}

static int folder_enter(struct spool *spool, const char *path, int flags)
{
    spool->state = (struct spool_state){0};
    spool->folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    spool->state_file = spool->folder < 0 ? spool_failed(spool) : file_open(spool, "state", flags);
    if (spool->state_file < 0)
        return spool->state_file;
    return pread(spool->state_file, &spool->state, sizeof spool->state, 0) < 0 ? spool_failed(spool)
                                                                               : 0;
}

static int folder_make(struct spool *spool)
{
    char path[PATH_MAX];

    folder_leave(spool);
    snprintf(path, sizeof path, "%s/" SPOOL, spool->home);
    if (mkdir(path, S_IRWXU) && errno != EEXIST)
        return spool_failed(spool);
    return folder_enter(spool, path, O_RDWR | O_CREAT);
}

int spool_open(struct spool *spool, uint64_t identity)
{
    char base[PATH_MAX], host[HOST_NAME_MAX + 1] = "";

    int error = home_path("XDG_STATE_HOME", ".local/state", "epochfs", base);
    if (error)
        return error;
    /* Machines may share a home folder, and a spool too if its lock reaches them all. */
    if (!private_folder_make(base) && io_system.writer->local_lock(base))
        gethostname(host, sizeof host - 1);
    if (snprintf(spool->home, sizeof spool->home, "%s/%016" PRIx64, base,
                 hash_text(host, identity)) >= (int)sizeof spool->home)
        return fail(-ENAMETOOLONG, "XDG_STATE_HOME is too long");
    if (private_folder_make(spool->home))
        return spool_failed(spool);
    snprintf(spool->lock_path, sizeof spool->lock_path, "%s/lock", spool->home);
    error = io_system.open(&io_system, spool->lock_path, IO_CREATE, &spool->lock);
    errno = -error;
    return error == -EBUSY ? fail(error, "it is in use by another writer on this machine")
           : error         ? spool_failed(spool)
                           : folder_make(spool);
}

void spool_close(struct spool *spool)
{
    folder_leave(spool);
    if (spool->lock)
        io_system.close(spool->lock);
}

static int segment_add(struct spool *spool, uint64_t id, uint64_t size, uint64_t limit)
{
    struct spooled_segment *spooled = malloc(sizeof *spooled);

    if (!spooled)
        return fail_memory();
    *spooled = (struct spooled_segment){
        .segment = {spool->end, id, size}, .state = SPOOLED_CUT, .limit = limit};
    list_append(&spool->segments, &spooled->link);
    spool->end += size;
    spool->used += size;
    return 0;
}

/* Lists the files that continue the head, as far as they were offered. A power loss may have left
 * less, or zeros, which the log finds as it does in a file. */
static int segments_find(struct spool *spool, const struct head *head)
{
    uint64_t end = max_u64(head->size, spool->state.offered);
    char name[NAME_SIZE];
    struct stat status;
    int error = 0;

    for (spool->end = head->tail; spool->end < end && !error;) {
        if (fstatat(spool->folder, file_name(spool->end, name), &status, 0))
            return errno == ENOENT ? 0 : spool_failed(spool);
        if (!status.st_size || status.st_size > SEGMENT_MAX)
            break;
        error = segment_add(spool, head->writer, min_u64(status.st_size, end - spool->end),
                            SEGMENT_MAX);
    }
    return error;
}

int spool_open_unsent(struct spool *spool, const char *folder, char url[PATH_MAX],
                      struct head *head)
{
    struct buffer text = {0};

    snprintf(spool->home, sizeof spool->home, "%s", folder);
    if (folder_enter(spool, folder, O_RDONLY))
        return fail(-ENOENT, "there are no unsent saves in that folder");
    int error = file_load(spool, "url", &text);
    snprintf(url, PATH_MAX, "%.*s", (int)text.size, error ? "" : (const char *)text.data);
    buffer_free(&text);
    if (error || (error = head_load(spool, head)) ||
        (error = head_clip(head, max_u64(head->size, spool->state.offered), 0)))
        return error;
    return segments_find(spool, head);
}

/* Deletes the files of segments that are not listed, or with `all` every file but the state. */
static int strays_remove(const struct spool *spool, bool all)
{
    struct name_list names = {0};
    char path[PATH_MAX], name[NAME_SIZE];

    snprintf(path, sizeof path, "%s/" SPOOL, spool->home);
    int error = name_list_read(path, &names);
    for (size_t i = 0; i < names.count && !error; i++) {
        const char *found = names.names[i];
        bool stays = all ? strcmp(found, "state") == 0 : strlen(found) != NAME_SIZE - 1;
        SPOOL_EACH (spool, spooled)
            stays |= strcmp(found, file_name(spooled->segment.start, name)) == 0;
        if (!stays && unlinkat(spool->folder, found, 0))
            error = spool_failed(spool);
    }
    name_list_free(&names);
    return error;
}

int spool_clear(struct spool *spool)
{
    int error = folder_make(spool);

    spool->state.offered = spool->state.urgent = 0;
    if (!error && !(error = spool_save_state(spool)) && fdatasync(spool->state_file))
        error = spool_failed(spool);
    return error ? error : strays_remove(spool, true);
}

/* The end of the log is in the head alone, and starts the first segment. */
static int tail_restore(struct spool *spool, const struct head *head)
{
    size_t size = head->size - head->tail;
    uint8_t *bytes = malloc(size);
    char name[NAME_SIZE];

    if (!bytes)
        return fail_memory();
    pack_read(&head->pack, bytes, size, head->tail);
    int error = file_store(spool, file_name(head->tail, name), 0, cursor_over(bytes, size));
    free(bytes);
    return error;
}

int spool_resume(struct spool *spool, const struct head *head, const char *url)
{
    char name[NAME_SIZE];

    int error = file_replace(spool, "url", cursor_over(url, strlen(url)));
    if (!error && head->tail < head->size)
        error = tail_restore(spool, head);
    if (error || (error = segments_find(spool, head)) || (error = strays_remove(spool, false)))
        return error;
    /* Until it is offered again, what is appended must not pass for what a power loss took. */
    spool->state.offered = min_u64(spool->state.offered, spool->end);
    spool->state.urgent = min_u64(spool->state.urgent, spool->end);
    if ((error = spool_save_state(spool)) || list_empty(&spool->segments))
        return error;
    struct spooled_segment *last =
        CONTAINER_OF(spool->segments.previous, struct spooled_segment, link);
    spool->filling = file_open(spool, file_name(last->segment.start, name), O_WRONLY | O_APPEND);
    if (spool->filling < 0)
        return spool->filling;
    last->state = SPOOLED_FILLING;
    last->limit = max_u64(last->segment.size, SEGMENT_MIN);
    return ftruncate(spool->filling, (off_t)last->segment.size) ? spool_failed(spool) : 0;
}

/* ---- Saves that did not arrive ---- */

bool spool_has_unsent(const struct spool *spool)
{
    struct head head = {0};

    bool unsent = spool->state.urgent > (head_load(spool, &head) ? 0 : head.size);
    head_free(&head);
    return unsent;
}

int spool_set_aside(struct spool *spool, char folder[PATH_MAX])
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/" SPOOL, spool->home);
    snprintf(folder, PATH_MAX, "%s/" UNSENT "%016" PRIx64, spool->home, spool->state.writers[1]);
    return rename(path, folder) ? spool_failed(spool) : 0;
}

void spool_report(const struct spool *spool, const char *name, const struct warner *warner)
{
    struct name_list names = {0};

    name_list_read(spool->home, &names);
    for (size_t i = 0; i < names.count; i++)
        if (text_starts_with(names.names[i], UNSENT))
            warner_say(warner,
                       "%s lacks saves of this machine, as another writer took over before they "
                       "were sent. They open as the archive " URL_UNSENT "%s/%s until you delete "
                       "that folder",
                       name, spool->home, names.names[i]);
    name_list_free(&names);
}

/* ---- Segments ---- */

int spool_begin(struct spool *spool, uint64_t id, uint64_t limit)
{
    char name[NAME_SIZE];

    assert(spool->filling < 0);
    int fd = file_open(spool, file_name(spool->end, name), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND);
    if (fd < 0)
        return fd;
    int error = segment_add(spool, id, 0, limit);
    if (error) {
        close(fd);
        return error;
    }
    spool->filling = fd;
    spool_filling(spool)->state = SPOOLED_FILLING;
    return 0;
}

ssize_t spool_append(struct spool *spool, const struct iovec *parts, int count)
{
    struct spooled_segment *spooled = spool_filling(spool);
    uint64_t room = spooled->limit - spooled->segment.size;
    struct iovec fitting[PARTS_MAX];
    int taken = 0;

    for (; taken < count && taken < PARTS_MAX; room -= fitting[taken++].iov_len)
        fitting[taken] = (struct iovec){parts[taken].iov_base, min_u64(parts[taken].iov_len, room)};
    ssize_t done = TEMP_FAILURE_RETRY(writev(spool->filling, fitting, taken));
    if (done < 0)
        return spool_failed(spool);
    spooled->segment.size += (uint64_t)done;
    spool->end += (uint64_t)done;
    spool->used += (uint64_t)done;
    return done;
}

void spool_cut(struct spool *spool)
{
    spool_filling(spool)->state = SPOOLED_CUT;
    close(spool->filling);
    spool->filling = -1;
}

int spool_open_segment(const struct spool *spool, uint64_t start)
{
    char name[NAME_SIZE];

    return file_open(spool, file_name(start, name), O_RDONLY);
}

void spool_remove(struct spool *spool, struct spooled_segment *spooled)
{
    char name[NAME_SIZE];

    unlinkat(spool->folder, file_name(spooled->segment.start, name), 0);
    spool->used -= spooled->segment.size;
    list_remove(&spooled->link);
    free(spooled);
}
