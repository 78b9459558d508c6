/* What a reader makes the store ask of the disk, and that it gets the right bytes all the same.
 *
 * The disk passes calls on to a real file. It counts reads, and can hold them back or fail them. */
#include "api/handle.h"
#include "faults/random.h"

#include <setjmp.h>

#include <cmocka.h>

enum {
    SAVES = 4, /* With delta=4, the last is two hops deep. */
    HOPS = 2,
    SMALL_TENSORS = 256,
    SMALL_SIZE = 16 << 10,
    LARGE_TENSORS = 3,
    LARGE_SIZE = 6 << 20,
    HEADER_SIZE = 32 << 10,
    FIRST_LARGE = HEADER_SIZE + SMALL_TENSORS * SMALL_SIZE,
    FILE_SIZE = FIRST_LARGE + LARGE_TENSORS * LARGE_SIZE,
    PATIENCE = 60, /* Seconds. */
};

static struct {
    struct io io;
    pthread_mutex_t lock;
    pthread_cond_t entered;
    uint64_t reads, bytes;
    uint64_t gate;       /* Reads wait until so many have been made. */
    bool gave_up;        /* They did not come. */
    uint64_t fail_every; /* 0 for never. */
} disk = {.lock = PTHREAD_MUTEX_INITIALIZER, .entered = PTHREAD_COND_INITIALIZER};

static char folder[64], archive[128];
static struct epochfs *fs;
static struct epochfs_file *file;
static uint8_t content[FILE_SIZE], read_back[FILE_SIZE];
static uint64_t chain_bytes; /* Of the last save and its bases. */

static ssize_t disk_read(void *inner, void *data, size_t size, uint64_t offset)
{
    struct timespec deadline = time_from(clock_ns(CLOCK_REALTIME) + PATIENCE * NANOSECONDS);

    pthread_mutex_lock(&disk.lock);
    disk.bytes += size;
    disk.reads++;
    bool fails = disk.fail_every && disk.reads % disk.fail_every == 0;
    pthread_cond_broadcast(&disk.entered);
    while (disk.reads < disk.gate && !disk.gave_up)
        disk.gave_up = pthread_cond_timedwait(&disk.entered, &disk.lock, &deadline);
    pthread_mutex_unlock(&disk.lock);
    return fails ? -EIO : io_system.read(inner, data, size, offset);
}

static void disk_restart(uint64_t gate, uint64_t fail_every)
{
    pthread_mutex_lock(&disk.lock);
    disk.reads = disk.bytes = disk.gave_up = 0;
    disk.gate = gate;
    disk.fail_every = fail_every;
    pthread_mutex_unlock(&disk.lock);
}

static void archive_open(const char *list)
{
    const char *path = archive;
    struct epochfs_options options;

    epochfs_options_init(&options);
    assert_int_equal(epochfs_options_parse(&options, list), 0);
    options.create = !options.read_only;
    disk_restart(0, 0);
    assert_int_equal(handle_open(&path, 1, &options, &(struct tree_setup){.io = &disk.io}, &fs), 0);
}

/* Opens the last save, and counts from when its manifest has been read. */
static void last_open(const char *options)
{
    struct epochfs_stat stat;

    archive_open(options);
    ticker_stop(&fs->syncer); /* Its looks for new commits would count as reads. */
    assert_int_equal(epochfs_lookup(fs, EPOCHFS_ROOT, "3", &stat), 0);
    assert_int_equal(epochfs_file_open(fs, stat.node, O_RDONLY, &file), 0);
    assert_int_equal(epochfs_file_seek(file, 0, true), FILE_SIZE);
    disk_restart(0, 0);
}

/* Closing waits for what was being read ahead, so the counts are final. */
static void last_close(void)
{
    assert_int_equal(epochfs_file_close(file), 0);
    assert_int_equal(epochfs_close(fs), 0);
}

static void range_check(uint64_t from, uint64_t to, size_t piece)
{
    for (uint64_t at = from; at < to; at += piece) {
        size_t size = min_u64(piece, to - at);
        assert_int_equal(epochfs_file_read(file, read_back + at, size, at), size);
    }
    assert_true(memcmp(read_back + from, content + from, to - from) == 0);
    memset(read_back + from, 0, to - from);
}

/* ---- The series ---- */

static void header_make(void)
{
    char *text = (char *)content + 8, *next = text;

    store_le64(content, HEADER_SIZE - 8);
    for (int i = 0, at = 0; i < SMALL_TENSORS + LARGE_TENSORS; i++) {
        int size = i < SMALL_TENSORS ? SMALL_SIZE : LARGE_SIZE;
        next +=
            sprintf(next, "%c\"t%d\":{\"dtype\":\"BF16\",\"shape\":[%d],\"data_offsets\":[%d,%d]}",
                    i ? ',' : '{', i, size / 2, at, at + size);
        at += size;
    }
    *next++ = '}';
    memset(next, ' ', (size_t)(text + HEADER_SIZE - 8 - next));
}

/* Weights start at random, and then each moves by a few places. */
UNCHECKED static void weights_step(uint64_t *seed, bool first)
{
    uint64_t words[KIB];
    _Static_assert((FILE_SIZE - HEADER_SIZE) % sizeof words == 0, "no words are left over");

    for (size_t at = HEADER_SIZE; at < FILE_SIZE; at += sizeof words) {
        random_words(seed, words, COUNT_OF(words));
        for (size_t i = 0; i < sizeof words / 2; i++) {
            uint8_t *bytes = content + at + 2 * i;
            unsigned bits = (unsigned)(words[i / 4] >> i % 4 * 16);
            unsigned weight =
                first ? 0x3c00 | (bits & 0x81ff) : (bytes[0] | bytes[1] << 8) + bits % 4 - 1;
            bytes[0] = (uint8_t)weight;
            bytes[1] = (uint8_t)(weight >> 8);
        }
    }
}

static int series_make(void **state)
{
    uint64_t seed = 1, before = 0;
    struct epochfs_stat stat;
    struct stat status;

    (void)state;
    disk.io = io_system;
    disk.io.read = disk_read;
    snprintf(folder, sizeof folder, "/tmp/epochfs-test-XXXXXX");
    assert_non_null(mkdtemp(folder));
    snprintf(archive, sizeof archive, "%s/run.epochs", folder);
    header_make();
    for (int save = 0; save < SAVES; save++) {
        weights_step(&seed, !save);
        archive_open("delta=4,parity=0,threads=1");
        assert_int_equal(epochfs_file_create(fs, EPOCHFS_ROOT, (char[]){(char)('0' + save), 0},
                                             &(struct epochfs_new){.mode = 0644}, O_WRONLY, &stat,
                                             &file),
                         0);
        assert_int_equal(epochfs_file_write(file, content, FILE_SIZE, 0), 0);
        last_close();
        assert_int_equal(lstat(archive, &status), 0);
        chain_bytes += save == 1 ? 0 : (uint64_t)status.st_size - before;
        before = (uint64_t)status.st_size;
    }
    return 0;
}

static int series_remove(void **state)
{
    (void)state;
    return unlink(archive) || rmdir(folder);
}

/* ---- Tests ---- */

static void test_a_chunk_and_its_bases_are_read_at_once(void **state)
{
    (void)state;
    last_open("ro");
    disk_restart(1 + HOPS, 0);
    range_check(FIRST_LARGE + 2 * MIB, FIRST_LARGE + 2 * MIB + 1, 1);
    last_close();
    assert_false(disk.gave_up);
    assert_int_equal(disk.reads, 1 + HOPS);
}

static void test_neighbouring_records_share_a_read(void **state)
{
    (void)state;
    last_open("ro,threads=2");
    range_check(0, FIRST_LARGE, 128 * KIB);
    last_close();
    assert_in_range(disk.reads, 1, SMALL_TENSORS * (1 + HOPS) / 8);
}

static void test_many_reads_are_in_flight_for_one_worker(void **state)
{
    (void)state;
    last_open("ro,threads=1");
    disk_restart(4, 0);
    range_check(FIRST_LARGE, FILE_SIZE, FILE_SIZE);
    last_close();
    assert_false(disk.gave_up);
}

static void test_a_load_reads_each_record_once(void **state)
{
    static const char *const options[] = {"ro,cache=0", "ro,cache=4M,threads=16", "ro,cache=1G"};
    static const size_t pieces[] = {100000, MIB, FILE_SIZE};

    (void)state;
    /* Under ThreadSanitizer, only the diagonal: each of the options and each piece once. */
    for (size_t i = 0; i < COUNT_OF(options) * COUNT_OF(pieces);
         i += UNDER_TSAN ? COUNT_OF(pieces) + 1 : 1) {
        last_open(options[i / COUNT_OF(pieces)]);
        range_check(0, FILE_SIZE, pieces[i % COUNT_OF(pieces)]);
        last_close();
        assert_in_range(disk.bytes, chain_bytes * 95 / 100, chain_bytes * 105 / 100);
    }
}

static void test_a_file_that_fits_the_cache_stays_there(void **state)
{
    (void)state;
    last_open("ro,cache=32M");
    range_check(0, FILE_SIZE, FILE_SIZE);
    disk_restart(0, 0);
    range_check(0, FILE_SIZE, MIB);
    last_close();
    assert_int_equal(disk.reads, 0);
}

/* So a mapped load goes: the kernel reads around the start of each tensor, and later the rest. */
static void test_a_reader_that_hops_and_then_fills_in_wastes_little(void **state)
{
    (void)state;
    last_open("ro,cache=0,threads=2");
    range_check(0, FIRST_LARGE - 3 * MIB, MIB);
    for (uint64_t at = FIRST_LARGE; at < FILE_SIZE; at += LARGE_SIZE)
        range_check(at, at + MIB, MIB);
    range_check(FIRST_LARGE - 3 * MIB, FIRST_LARGE, MIB);
    for (uint64_t at = FIRST_LARGE; at < FILE_SIZE; at += LARGE_SIZE)
        range_check(at + MIB, at + LARGE_SIZE, MIB);
    last_close();
    assert_in_range(disk.bytes, 1, chain_bytes * 110 / 100);
}

/* So a loader goes that takes tensors in an order of its own. */
static void test_a_reader_that_hops_is_read_ahead_of_as_far_as_it_went_before(void **state)
{
    const uint64_t per_mib = chain_bytes * MIB / FILE_SIZE;

    (void)state;
    last_open("ro,threads=2");
    range_check(FILE_SIZE - 4 * MIB, FILE_SIZE, MIB);
    disk_restart(0, 0);
    range_check(FIRST_LARGE, FIRST_LARGE + 2 * MIB, MIB);
    last_close();
    assert_in_range(disk.bytes, per_mib * 7 / 2, per_mib * 9 / 2);
}

/* Under AddressSanitizer this also shows that no worker writes to a buffer after a failure. */
static void test_failing_reads_give_an_error_or_the_right_bytes(void **state)
{
    unsigned failures = 0;

    (void)state;
    for (uint64_t every = 1; every < 12; every += UNDER_TSAN ? 4 : 2) {
        uint8_t *bytes = malloc(FILE_SIZE);
        last_open("ro,cache=0,threads=4");
        disk_restart(0, every);
        ssize_t count = epochfs_file_read(file, bytes, FILE_SIZE, 0);
        assert_true(count == -EIO || (count == FILE_SIZE && !memcmp(bytes, content, FILE_SIZE)));
        failures += count < 0;
        free(bytes);
        disk_restart(0, 0);
        range_check(0, FILE_SIZE, 4 * MIB);
        last_close();
    }
    assert_int_not_equal(failures, 0);
}

struct reader {
    pthread_t thread;
    uint64_t seed, at;
    size_t wrong, lent;
    uint8_t spare[3 * MIB];
};

static int parts_compare(void *context, const struct iovec *parts, int count)
{
    struct reader *reader = context;

    for (const struct iovec *part = parts; part < parts + count; part++) {
        reader->wrong += memcmp(part->iov_base, content + reader->at, part->iov_len) != 0;
        reader->lent +=
            (uintptr_t)part->iov_base - (uintptr_t)reader->spare >= sizeof reader->spare;
        reader->at += part->iov_len;
    }
    return 0;
}

static void *reader_run(void *context)
{
    struct reader *reader = context;

    for (int step = 0; step < 60; step++) {
        size_t size = random_below(&reader->seed, sizeof reader->spare >> step % 4 * 2);
        if (reader->at == FILE_SIZE || random_one_in(&reader->seed, 8))
            reader->at = random_below(&reader->seed, FILE_SIZE);
        uint64_t at = reader->at, end = min_u64(at + size, FILE_SIZE);
        bool lends = random_one_in(&reader->seed, 2);
        ssize_t count =
            lends ? epochfs_file_lend(file, reader->spare, size, at, parts_compare, reader)
                  : epochfs_file_read(file, reader->spare, size, at);
        if (!lends)
            parts_compare(reader, &(struct iovec){reader->spare, end - at}, 1);
        reader->wrong += count != (ssize_t)(end - at) || reader->at != end;
    }
    return NULL;
}

static void test_readers_that_race_all_get_the_right_bytes(void **state)
{
    static struct reader readers[6];

    (void)state;
    last_open("ro,cache=2M,threads=3");
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        readers[i].seed = i / 2; /* In pairs, so that they want the same chunks at the same time. */
        assert_int_equal(pthread_create(&readers[i].thread, NULL, reader_run, &readers[i]), 0);
    }
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        pthread_join(readers[i].thread, NULL);
        assert_int_equal(readers[i].wrong, 0);
        assert_int_not_equal(readers[i].lent, 0);
    }
    last_close();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_chunk_and_its_bases_are_read_at_once),
        cmocka_unit_test(test_neighbouring_records_share_a_read),
        cmocka_unit_test(test_many_reads_are_in_flight_for_one_worker),
        cmocka_unit_test(test_a_load_reads_each_record_once),
        cmocka_unit_test(test_a_file_that_fits_the_cache_stays_there),
        cmocka_unit_test(test_a_reader_that_hops_and_then_fills_in_wastes_little),
        cmocka_unit_test(test_a_reader_that_hops_is_read_ahead_of_as_far_as_it_went_before),
        cmocka_unit_test(test_failing_reads_give_an_error_or_the_right_bytes),
        cmocka_unit_test(test_readers_that_race_all_get_the_right_bytes),
    };

    return cmocka_run_group_tests(tests, series_make, series_remove);
}
