/* The table of a source pack: whatever its bytes, what is accepted is a tree inside the data. */
#include "source/pack.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/stat.h>

#include <cmocka.h>

enum { FILE_SIZE = 10 };

/* Writes the paths unchecked, and returns where their data ends. */
static uint64_t table_make(struct buffer *table, const char *const *paths)
{
    uint64_t end = PACK_MAGIC_SIZE;

    pack_put_head(table, (const char *const[]){"python", "train.py", NULL}, "abc");
    for (; *paths; paths++, end += FILE_SIZE) {
        buffer_put(table, *paths, strlen(*paths) + 1);
        buffer_u32(table, S_IFREG | 0644);
        buffer_u64(table, FILE_SIZE);
    }
    return end;
}

static void entries_come_back_in_tree_order(void **state)
{
    struct buffer table = {0};
    struct pack pack;
    uint64_t end = table_make(&table, (const char *const[]){"a.py", "a/b", "a-b", NULL});

    (void)state;
    assert_int_equal(pack_parse(&table, end, &pack), 0);
    assert_string_equal(pack.commit, "abc");
    assert_int_equal(pack.arguments, 2);
    assert_int_equal(pack.count, 3);
    assert_string_equal(pack.entries[0].path, "a/b");
    assert_int_equal(pack.entries[0].offset, PACK_MAGIC_SIZE + FILE_SIZE);
    assert_string_equal(pack.entries[2].path, "a.py");
    free(pack.entries);
    buffer_free(&table);
}

static void paths_that_are_no_tree_are_refused(void **state)
{
    static const char *const cases[][4] = {
        {""},   {"/a"},   {"a/"},     {"a//b"},        {"."},
        {".."}, {"../a"}, {"a/../b"}, {"a", "b", "a"}, {"a", "a.py", "a/b"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer table = {0};
        struct pack pack;
        uint64_t end = table_make(&table, cases[i]);
        assert_int_equal(pack_parse(&table, end, &pack), -EINVAL);
        free(pack.entries);
        buffer_free(&table);
    }
}

static void check_inside(const struct buffer *table, uint64_t end)
{
    struct pack pack;
    int error = pack_parse(table, end, &pack);

    assert_true(!error || error == -EINVAL);
    for (size_t i = 0; !error && i < pack.count; i++) {
        assert_true(pack.entries[i].size <= end - pack.entries[i].offset);
        assert_true(pack.entries[i].mode == (pack.entries[i].mode & (S_IFLNK | 0777)));
    }
    free(pack.entries);
}

static void every_cut_and_flip_stays_inside_the_data(void **state)
{
    struct buffer table = {0};
    uint64_t end = table_make(&table, (const char *const[]){"a.py", "b/c.py", NULL});

    (void)state;
    for (size_t bit = 0; bit < 8 * table.size; bit++) {
        table.data[bit / 8] ^= 1 << bit % 8;
        check_inside(&table, end);
        table.data[bit / 8] ^= 1 << bit % 8;
    }
    while (table.size--)
        check_inside(&table, end);
    buffer_free(&table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(entries_come_back_in_tree_order),
        cmocka_unit_test(paths_that_are_no_tree_are_refused),
        cmocka_unit_test(every_cut_and_flip_stays_inside_the_data),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
