/* A large save is synced as it goes, and a failure of such a sync is not lost. */
#include "api/handle.h"
#include "faults/random.h"

#include <semaphore.h>
#include <setjmp.h>

#include <cmocka.h>

enum { SAVE_MIB = 48, HEADER_SIZE = 128, PATIENCE = 60 /* Seconds. */ };

static struct io io;
static struct io_writer writer;
static sem_t synced;
static atomic_bool next_sync_fails;

static char folder[64], archive[128];
static struct epochfs *fs;
static struct epochfs_file *file;

static int disk_sync(void *inner)
{
    int error = atomic_exchange(&next_sync_fails, false) ? -EIO : io_system.writer->sync(inner);

    sem_post(&synced);
    return error;
}

static int save_begin(void **state)
{
    const char *path = archive;
    struct epochfs_options options;
    struct epochfs_stat stat;

    (void)state;
    io = io_system;
    writer = *io.writer;
    writer.sync = disk_sync;
    io.writer = &writer;
    sem_init(&synced, 0, 0);
    snprintf(folder, sizeof folder, "/tmp/epochfs-test-XXXXXX");
    assert_non_null(mkdtemp(folder));
    snprintf(archive, sizeof archive, "%s/run.epochs", folder);
    epochfs_options_init(&options);
    options.create = true;
    options.compress = false;
    assert_int_equal(handle_open(&path, 1, &options, &(struct tree_setup){.io = &io}, &fs), 0);
    ticker_stop(&fs->syncer);
    while (!sem_trywait(&synced))
        continue;
    return epochfs_file_create(fs, EPOCHFS_ROOT, "save", &(struct epochfs_new){.mode = 0644},
                               O_WRONLY, &stat, &file);
}

static int archive_remove(void **state)
{
    (void)state;
    return unlink(archive) || rmdir(folder);
}

/* The noise passes for a tensor, as plain bytes are slow to cut and sketch under a sanitizer. */
static void header_make(char *header)
{
    uint64_t size = SAVE_MIB * MIB - HEADER_SIZE;

    store_le64(header, HEADER_SIZE - 8);
    int end = 8 + sprintf(header + 8,
                          "{\"w\":{\"dtype\":\"F32\",\"shape\":[%" PRIu64
                          "],\"data_offsets\":[0,%" PRIu64 "]}}",
                          size / 4, size);
    memset(header + end, ' ', (size_t)(HEADER_SIZE - end));
}

/* Writes until one fails, and waits for a sync. */
static void save_write(void)
{
    static uint64_t words[MIB / 8];
    struct timespec deadline = time_from(clock_ns(CLOCK_REALTIME) + PATIENCE * NANOSECONDS);
    uint64_t seed = 1;
    int error = 0;

    for (uint64_t at = 0; at < SAVE_MIB * MIB && !error; at += MIB) {
        random_words(&seed, words, COUNT_OF(words));
        if (!at)
            header_make((char *)words);
        error = epochfs_file_write(file, words, MIB, at);
    }
    assert_int_equal(sem_timedwait(&synced, &deadline), 0);
}

static void test_a_large_save_is_synced_before_its_fsync(void **state)
{
    (void)state;
    save_write();
    assert_int_equal(epochfs_file_sync(file), 0);
    assert_int_equal(epochfs_file_close(file), 0);
    assert_int_equal(epochfs_close(fs), 0);
}

/* The kernel reports a failure once, so the fsync's own call would succeed. */
static void test_its_fsync_fails_if_an_earlier_sync_did(void **state)
{
    (void)state;
    next_sync_fails = true;
    save_write();
    assert_int_equal(epochfs_file_sync(file), -EROFS);
    assert_non_null(strstr(epochfs_error(), "Recent changes may be lost"));
    epochfs_file_abandon(file);
    assert_int_not_equal(epochfs_close(fs), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_a_large_save_is_synced_before_its_fsync, save_begin,
                                        archive_remove),
        cmocka_unit_test_setup_teardown(test_its_fsync_fails_if_an_earlier_sync_did, save_begin,
                                        archive_remove),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
