/* Becoming an archive's one writer. There is no lock to clear: a writer stores a head of its own in
 * place of the one that it found, after which the last writer's next head fails its condition. */
#include "remote/private.h"

#include <sys/random.h>

#define PROBE "probe"

enum {
    TRIES_MAX = 16,
    /* The segments of a save that was not yet in a head may be all that its machine still needs. */
    UNSENT_GRACE = 7 * 86400,
};

int id_make(uint64_t *id)
{
    if (getrandom(id, sizeof *id, 0) != sizeof *id)
        return fail(-errno, "cannot get random bytes: %s", error_name(errno));
    *id |= 1;
    return 0;
}

/* Returns 1 if the store refused it. */
static int probe_put(struct remote_file *file, const char *if_match, const char *if_none_match)
{
    struct client_request request = {{.if_match = if_match, .if_none_match = if_none_match},
                                     .segment = PROBE};
    struct http_response response;

    int error = client_put(&file->client, request, cursor_over(PROBE, strlen(PROBE)), &response);
    return error ? error : response.status == HTTP_CONDITION_FAILED;
}

/* The object stays, since some stores check If-Match only where there is one. */
static int store_probe(struct remote_file *file)
{
    int refused = probe_put(file, NULL, "*");

    if (!refused)
        refused = probe_put(file, NULL, "*");
    if (refused > 0)
        refused = probe_put(file, "\"00000000000000000000000000000000\"", NULL);
    if (refused)
        return refused < 0 ? refused : 0;
    client_delete(&file->client, PROBE);
    return fail(-EOPNOTSUPP, "this store ignores the conditions If-Match and If-None-Match, so two "
                             "writers could fork the run; use another store, or only read");
}

int head_store(struct remote_file *file, struct cursor bytes, struct found_object *other)
{
    struct client_request request = {.http.if_match = file->etag};
    struct http_response response;

    request.http.if_none_match = *file->etag ? NULL : "*";
    int error = client_put(&file->client, request, bytes, &response);
    const char *etag = response.etag;
    if (error == -ENOENT || (!error && (response.status == HTTP_CONDITION_FAILED || !*etag))) {
        /* An earlier try may have worked, and only its answer been lost. */
        error = object_find(file, other);
        if (error == -ENOENT ||
            (!error && (other->bytes.size != bytes.left ||
                        memcmp(other->bytes.data, bytes.data, bytes.left) != 0)))
            return 1;
        etag = other->etag;
    }
    if (error)
        return error;
    pthread_mutex_lock(&file->lock);
    snprintf(file->etag, sizeof file->etag, "%s", etag);
    pthread_mutex_unlock(&file->lock);
    return 0;
}

/* Gives the spool up, unless it goes on from the file's head. */
static int spool_match(struct remote_file *file, bool *continues)
{
    struct spool *spool = &file->spool;
    uint64_t writer = file->head.writer;
    char folder[PATH_MAX];

    *continues = writer && (writer == spool->state.writers[0] ||
                            writer == spool->state.writers[1] || writer == spool->state.late);
    if (*continues)
        return 0;
    int error =
        !file->client.is_working && spool_has_unsent(spool) ? spool_set_aside(spool, folder) : 0;
    return error ? error : spool_clear(spool);
}

/* Turns the head that was found into this writer's first. */
static int head_claim(struct remote_file *file, bool continues)
{
    struct spool *spool = &file->spool;
    struct head *head = &file->head;

    spool->state.late = continues ? spool->state.writers[1] : 0;
    spool->state.writers[0] = continues ? head->writer : 0;
    int error = head_clip(head, max_u64(head->size, spool->state.offered),
                          continues ? file->settings.grace : UNSENT_GRACE);
    if (!error && !head->log)
        error = id_make(&head->log);
    if (error || (error = id_make(&head->writer)))
        return error;
    head->sequence++;
    gethostname(head->host, sizeof head->host - 1);
    spool->state.writers[1] = head->writer;
    if ((error = spool_save_state(spool)))
        return error;
    return fdatasync(spool->state_file) ? spool_failed(spool) : 0;
}

/* Returns 1 if another writer came between, whose head is then in `found`. */
static int takeover_try(struct remote_file *file, enum io_mode mode, struct found_object *found,
                        bool probed)
{
    struct buffer bytes = {0};
    bool continues;

    if (found->is_plain)
        return fail(-EROFS, "it is one uploaded file, which can only be read; use -o ro, or make "
                            "one to write to with `epochfs sync`");
    object_adopt(file, found);
    found_free(found);
    if (mode != IO_CREATE && !file->head.size && !(file->client.is_working && *file->etag))
        return fail(-ENOENT, "there is no such archive; check the URL");
    int error = probed ? 0 : store_probe(file);
    if (!error)
        error = spool_match(file, &continues);
    if (!error)
        error = head_claim(file, continues);
    if (!error)
        error = head_put(&bytes, &file->head);
    if (!error)
        error = head_store(file, cursor_over(bytes.data, bytes.size), found);
    if (!error)
        error = spool_save_head(&file->spool, cursor_over(bytes.data, bytes.size));
    buffer_free(&bytes);
    return error;
}

int writer_take_over(struct remote_file *file, enum io_mode mode)
{
    struct found_object found = {0};

    if (!file->client.is_s3)
        return fail(-EROFS, "only s3:// URLs can be written to; use -o ro");
    int result = spool_open(&file->spool, client_identity(&file->client, false));
    if (!result && (result = object_find(file, &found)) == -ENOENT)
        result = 0;
    for (int tries = 0; !result && tries < TRIES_MAX; tries++) {
        result = takeover_try(file, mode, &found, tries > 0);
        if (result <= 0)
            break;
        result = tries + 1 < TRIES_MAX ? 0 : fail(-EBUSY, "another writer keeps changing it");
    }
    found_free(&found);
    return result ? result : spool_resume(&file->spool, &file->head, file->client.name);
}
