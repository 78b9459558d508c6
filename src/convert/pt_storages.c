#include "convert/pt_storages.h"

#include "base/error.h"
#include "checkpoint/tensor.h"

#include <stdlib.h>

int storages_add(struct storages *storages, const struct use *use)
{
    int error = slice_check_present(use->storage, use->end);

    if (!error)
        error = array_reserve(&storages->uses, &storages->use_capacity, storages->use_count + 1,
                              sizeof *use);
    if (!error)
        storages->uses[storages->use_count++] = *use;
    return error;
}

/* 0 if the two could share a storage. */
static int use_compare_kind(const struct use *first, const struct use *second)
{
    int order = compare_u64((uintptr_t)first->storage, (uintptr_t)second->storage);

    if (!order)
        order = compare_u64((uintptr_t)first->from, (uintptr_t)second->from);
    if (!order)
        order = compare_u64((uintptr_t)first->to, (uintptr_t)second->to);
    return order ? order : first->untyped - second->untyped;
}

static int use_compare(const void *a, const void *b)
{
    const struct use *first = *(struct use *const *)a, *second = *(struct use *const *)b;
    int order = use_compare_kind(first, second);

    return order ? order : compare_u64(first->start, second->start);
}

/* Makes one storage for the first uses in `sorted`, and returns how many those are. */
static size_t storage_make(struct use **sorted, size_t left, size_t key, struct slice *slice)
{
    struct use *first = sorted[0];
    const struct tensor *tensor = first->tensor;
    uint64_t end = first->end;
    size_t count = 0;

    for (; count < left && !use_compare_kind(first, sorted[count]) && sorted[count]->start <= end;
         count++) {
        struct use *use = sorted[count];

        end = max_u64(end, use->end);
        use->key = key;
        use->offset = (use->start - first->start) / use->from->size;
    }
    *slice =
        slice_of_storage(first->storage, first->start, end - first->start, first->from, first->to);
    /* A column of a matrix reaches across nearly all of it. */
    first->gathered = count == 1 && tensor && tensor->count < tensor_reach(tensor) / 2;
    if (first->gathered)
        slice->strided = tensor;
    return count;
}

/* Numbers the storages in the order of their first use, which depends on no address. */
static void storages_number(struct storages *storages, const struct slice *made, size_t *keys)
{
    for (size_t i = 0; i < storages->use_count; i++) {
        struct use *use = &storages->uses[i];

        if (!keys[use->key]) {
            storages->slices[storages->count] = made[use->key];
            keys[use->key] = ++storages->count;
        }
        use->key = keys[use->key] - 1;
    }
}

int storages_settle(struct storages *storages)
{
    const size_t count = storages->use_count;

    if (!count)
        return 0;
    struct use **sorted = calloc(count, sizeof(struct use *));
    struct slice *made = calloc(count, sizeof *made);
    size_t *keys = calloc(count, sizeof *keys);
    storages->slices = calloc(count, sizeof *storages->slices);
    bool allocated = sorted && made && keys && storages->slices;
    if (allocated) {
        for (size_t i = 0; i < count; i++)
            sorted[i] = &storages->uses[i];
        qsort(sorted, count, sizeof(struct use *), use_compare);
        for (size_t done = 0, key = 0; done < count; key++)
            done += storage_make(sorted + done, count - done, key, &made[key]);
        storages_number(storages, made, keys);
    }
    free(sorted);
    free(made);
    free(keys);
    return allocated ? 0 : fail_memory();
}

void storages_free(struct storages *storages)
{
    free(storages->uses);
    free(storages->slices);
    *storages = (struct storages){0};
}
