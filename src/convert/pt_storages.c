#include "convert/pt_storages.h"

#include "base/error.h"
#include "checkpoint/tensor.h"

int storages_add(struct pt_storages *storages, const struct storage_use *use)
{
    int error = storage_check_present(use->storage, use->end);

    return error ? error
                 : ARRAY_APPEND(storages->uses, storages->use_count, storages->use_capacity, *use);
}

/* 0 if the two could share a storage. */
static int use_compare_kind(const struct storage_use *first, const struct storage_use *second)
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
    const struct storage_use *first = *(struct storage_use *const *)a,
                             *second = *(struct storage_use *const *)b;
    int order = use_compare_kind(first, second);

    return order ? order : compare_u64(first->start, second->start);
}

/* Makes one storage for the first uses in `sorted`, and returns how many those are. */
static size_t storage_make(struct storage_use **sorted, size_t left, size_t key,
                           struct elements *elements)
{
    struct storage_use *first = sorted[0];
    const struct tensor *tensor = first->tensor;
    uint64_t end = first->end;
    size_t count = 0;

    for (; count < left && !use_compare_kind(first, sorted[count]) && sorted[count]->start <= end;
         count++) {
        struct storage_use *use = sorted[count];

        end = max_u64(end, use->end);
        use->key = key;
        use->offset = (use->start - first->start) / use->from->size;
    }
    *elements = elements_of_storage(first->storage, first->start, end - first->start, first->from,
                                    first->to);
    /* A column of a matrix spans nearly all of it, so such a view gets only its own elements. */
    first->gathered = count == 1 && tensor && tensor->count < tensor_reach(tensor) / 2;
    if (first->gathered)
        elements->strided = tensor;
    return count;
}

/* Numbers the storages in the order of their first use, so the result depends on no address. */
static void storages_number(struct pt_storages *storages, const struct elements *made, size_t *keys)
{
    for (size_t i = 0; i < storages->use_count; i++) {
        struct storage_use *use = &storages->uses[i];

        if (!keys[use->key]) {
            storages->contents[storages->count] = made[use->key];
            keys[use->key] = ++storages->count;
        }
        use->key = keys[use->key] - 1;
    }
}

int storages_assign(struct pt_storages *storages)
{
    const size_t count = storages->use_count;

    if (!count)
        return 0;
    struct storage_use **sorted = calloc(count, sizeof(struct storage_use *));
    struct elements *made = calloc(count, sizeof *made);
    size_t *keys = calloc(count, sizeof *keys);
    storages->contents = calloc(count, sizeof *storages->contents);
    bool allocated = sorted && made && keys && storages->contents;
    if (allocated) {
        for (size_t i = 0; i < count; i++)
            sorted[i] = &storages->uses[i];
        qsort(sorted, count, sizeof(struct storage_use *), use_compare);
        for (size_t done = 0, key = 0; done < count; key++)
            done += storage_make(sorted + done, count - done, key, &made[key]);
        storages_number(storages, made, keys);
    }
    free(sorted);
    free(made);
    free(keys);
    return allocated ? 0 : fail_memory();
}

void storages_free(struct pt_storages *storages)
{
    free(storages->uses);
    free(storages->contents);
    *storages = (struct pt_storages){0};
}
