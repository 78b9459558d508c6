/* The base index with a TiB of chunks, which no test can write through a mount. */
#include "sanitizers.h"
#include "store/private.h"

#include <setjmp.h>

#include <cmocka.h>

enum { FILE_CHUNKS = 1 << 10, SAMPLES = 16 };
/* Under AddressSanitizer, a quarter of each. */
enum { TIB_FILES = UNDER_ASAN ? 256 : 1024, ASKED = UNDER_ASAN ? 100 : 400 };

/* One chunk of a run's weights. In each step they move by `pace` of their spread. */
struct piece {
    uint64_t run, number, step;
    uint32_t key;
    float pace;
};

/* Sixteen numbers that are spread much as weights are. */
UNCHECKED static void draw(uint64_t seed, float scale, float values[SAMPLES])
{
    for (size_t i = 0; i < SAMPLES; i += 2) {
        seed = hash_64(&seed, sizeof seed, 0);
        for (size_t byte = 0; byte < 8; byte++)
            values[i + byte / 4] += scale * ((float)(seed >> 8 * byte & 0xff) - 127.5F) / 148;
    }
}

/* A sketch of bf16 values is those values. */
static struct chunk_info info_of(struct piece piece)
{
    uint64_t hash = HASH_OF(piece.run, piece.number, piece.step);
    struct chunk_info info = {
        .ref.offset = hash, .hash = hash, .size = MIB, .key = piece.key, .element = ELEMENT_BF16};
    float values[SAMPLES] = {0};

    draw(HASH_OF(piece.run, piece.number), 0.02F, values);
    if (piece.step)
        draw(hash, 0.02F * piece.pace, values);
    for (size_t i = 0; i < SAMPLES; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        store_le16(info.sketch.bytes + 2 * i, (uint16_t)(bits >> 16));
    }
    return info;
}

/* Each file is a rank, so a chunk has a namesake in every other file. */
static struct piece piece_of(uint64_t file, uint32_t index, uint64_t step, float pace)
{
    return (struct piece){file, index, step, index + 1, pace};
}

static void file_keep(struct store *store, uint64_t file, uint64_t step)
{
    static struct chunk chunks[FILE_CHUNKS], *pointers[FILE_CHUNKS];

    for (uint32_t i = 0; i < FILE_CHUNKS; i++) {
        chunks[i].info = info_of(piece_of(file, i, step, 0.01F));
        pointers[i] = &chunks[i];
    }
    assert_int_equal(store_keep(store, file, pointers, FILE_CHUNKS), 0);
}

static struct store *store_make(size_t files)
{
    struct store *store = calloc(1, sizeof *store);

    assert_non_null(store);
    base_index_init(&store->bases);
    for (uint64_t file = 0; file < files; file++)
        file_keep(store, file, 0);
    return store;
}

static void store_drop(struct store *store)
{
    base_index_free(&store->bases);
    free(store);
}

static bool has_equal(struct store *store, struct piece piece)
{
    struct chunk_info info = info_of(piece), found;

    return base_index_find_equal(&store->bases, info.hash, &found) &&
           ref_equal(found.ref, info.ref);
}

/* Of the chunks of step 1, the percentage for which that of step 0 is found. */
static unsigned percent_found(struct store *store, float pace, bool renamed)
{
    unsigned right = 0;

    for (uint64_t i = 0; i < ASKED; i++) {
        struct piece next = piece_of(i * 613 % TIB_FILES, i * 37 % FILE_CHUNKS, 1, pace);
        struct piece last = next;
        last.step = 0;
        next.key += renamed ? FILE_CHUNKS : 0;
        struct chunk_info info = info_of(next), found;
        assert_true(has_equal(store, last));
        right += base_index_find_similar(&store->bases, &info, &found) &&
                 ref_equal(found.ref, info_of(last).ref);
    }
    return 100 * right / ASKED;
}

static void each_of_1024_ranks_finds_its_own_last_save_in_a_tib(void **state)
{
    struct store *store = store_make(TIB_FILES);
    unsigned false_hopes = 0;

    (void)state;
    for (uint32_t i = 0; i < 2 * RECENT_CHUNKS; i++) {
        struct chunk_info other = info_of((struct piece){TIB_FILES, i, .key = UINT32_MAX - i});
        store_remember(store, &other);
    }
    assert_int_equal(percent_found(store, 0.01F, false), 100);
    assert_in_range(percent_found(store, 0.2F, false), 97, 100);
    assert_in_range(percent_found(store, 0.4F, false), 80, 100);
    assert_in_range(percent_found(store, 0.01F, true), 99, 100);
    assert_in_range(percent_found(store, 0.1F, true), 94, 100);
    for (uint64_t i = 0; i < ASKED; i++) {
        struct chunk_info stranger = info_of((struct piece){.run = TIB_FILES + 1, .number = i});
        struct chunk_info found;
        false_hopes += base_index_find_similar(&store->bases, &stranger, &found);
    }
    assert_in_range(false_hopes, 0, ASKED / 20);
    store_drop(store);
}

/* Runs that began from one model have much the same samples, and so the same order of them. */
static void each_of_2000_runs_from_one_start_finds_its_own_last_save(void **state)
{
    enum { RUNS = 2000 };
    struct store *store = store_make(0);
    unsigned right = 0;

    (void)state;
    for (uint64_t run = 1; run <= RUNS; run++) {
        struct chunk chunk = {.info = info_of((struct piece){.step = run, .pace = 0.05F})};
        store_remember(store, &chunk.info);
        assert_int_equal(store_keep(store, run, &(struct chunk *){&chunk}, 1), 0);
    }
    assert_false(store_outgrew_recent(store));
    for (uint64_t run = 1; run <= RUNS; run += 5) {
        struct chunk_info next = info_of((struct piece){.step = run, .pace = 0.051F}), found;
        right += base_index_find_similar(&store->bases, &next, &found) && found.hash == next.hash;
    }
    assert_in_range(right, RUNS / 5 * 97 / 100, RUNS / 5);
    assert_true(store_outgrew_recent(store));
    store_drop(store);
}

/* What has been reserved beyond the count is not touched. */
static size_t table_bytes(const struct base_table *table)
{
    return table->count * sizeof *table->entries + table->bucket_count * sizeof *table->buckets;
}

static void kept_saves_take_under_100_bytes_a_chunk_however_many_follow(void **state)
{
    enum { FILES = 32, STEPS = 5 };
    struct store *store = store_make(0);

    (void)state;
    for (uint64_t step = 0; step < STEPS; step++) {
        for (uint64_t file = 0; file < FILES; file++) {
            file_keep(store, file, step);
            assert_in_range(table_bytes(&store->bases.tables[BASES_KEPT]), 0,
                            100 * FILES * FILE_CHUNKS);
        }
    }
    for (uint64_t file = 0; file < FILES; file++) {
        assert_true(has_equal(store, piece_of(file, 7, STEPS - 1, 0)));
        assert_false(has_equal(store, piece_of(file, 7, STEPS - 3, 0)));
    }
    struct map one = {0};
    assert_int_equal(map_add(&one, 5, store), 0);
    store_keep_only(store, &one);
    assert_int_equal(store->bases.tables[BASES_KEPT].count, FILE_CHUNKS);
    assert_true(store_keeps(store, 5) && has_equal(store, piece_of(5, 7, STEPS - 1, 0)));
    assert_false(store_keeps(store, 6) || has_equal(store, piece_of(6, 7, STEPS - 1, 0)));
    map_free(&one);
    store_drop(store);
}

static void missing_the_equals_of_dropped_chunks_is_noticed(void **state)
{
    struct store *store = store_make(0);
    uint32_t count = 0;

    (void)state;
    for (; !store_outgrew_recent(store); count++) {
        struct chunk_info info = info_of(piece_of(0, count, 0, 0));
        store_remember(store, &info);
    }
    assert_in_range(count, RECENT_CHUNKS, 2 * RECENT_CHUNKS);
    for (uint32_t i = count - RECENT_CHUNKS; i < count; i++) {
        assert_true(has_equal(store, piece_of(0, i, 0, 0)));
        assert_false(has_equal(store, piece_of(1, i, 0, 0)));
    }
    assert_false(store_missed_equals(store));
    for (uint32_t i = 0; i < 4096; i++)
        assert_false(has_equal(store, piece_of(0, i, 0, 0)));
    assert_true(store_missed_equals(store));
    store_drop(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_of_1024_ranks_finds_its_own_last_save_in_a_tib),
        cmocka_unit_test(each_of_2000_runs_from_one_start_finds_its_own_last_save),
        cmocka_unit_test(kept_saves_take_under_100_bytes_a_chunk_however_many_follow),
        cmocka_unit_test(missing_the_equals_of_dropped_chunks_is_noticed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
