/* Files made from a checkpoint: conversions, which tensors are too, and meta.json. */
#include "views/node.h"

#include <stdio.h>
#include <stdlib.h>

/* In the order tried, so that a key which ends in ".bf16" wins over a cast. */
static const struct suffix {
    const char *text;
    struct target target;
} suffixes[] = {
    {".pt", {TARGET_PT, CAST_NONE}},
    {".safetensors", {TARGET_SAFETENSORS, CAST_NONE}},
    {".npy", {TARGET_NPY, CAST_NONE}},
    {".bf16.pt", {TARGET_PT, CAST_BF16}},
    {".bf16.safetensors", {TARGET_SAFETENSORS, CAST_BF16}},
    {".bf16.npy", {TARGET_NPY, CAST_BF16}},
    {".fp16.pt", {TARGET_PT, CAST_FP16}},
    {".fp16.safetensors", {TARGET_SAFETENSORS, CAST_FP16}},
    {".fp16.npy", {TARGET_NPY, CAST_FP16}},
};

static int place_convert(struct views *views, struct target target, struct place *place)
{
    const struct item *item;
    struct parsed *parsed;
    uint64_t size;
    int error = place_parse(views, place, &parsed, &item);

    if (error)
        return error;
    error = conversion_size(parsed->checkpoint, item, target, &size);
    memo_release(parsed);
    if (error)
        return error == -ENOTSUP ? -ENOENT : error;
    place->target = target;
    place_as_file(place, &converted_kind, size);
    return 0;
}

int converted_lookup(struct views *views, const struct place *folder, const char *name,
                     struct place *found)
{
    const struct kind *kind = folder->kind;
    lookup_fn *lookup = kind->convertible ? kind->convertible : kind->lookup;
    size_t size = strlen(name);
    char stem[NAME_SIZE];

    for (const struct suffix *suffix = suffixes; suffix < suffixes + COUNT_OF(suffixes); suffix++) {
        size_t suffix_size = strlen(suffix->text);
        if (size <= suffix_size || strcmp(name + size - suffix_size, suffix->text) != 0)
            continue;
        memcpy(stem, name, size - suffix_size);
        stem[size - suffix_size] = '\0';
        int error = lookup(views, folder, stem, found);
        if (!error && found->kind == &item_kind)
            return place_convert(views, suffix->target, found);
        if (error && error != -ENOENT)
            return error;
    }
    return fail_missing();
}

static int converted_open(struct views *views, const struct place *place, struct view_file *file)
{
    struct version_info version;
    const struct item *item;
    struct parsed *parsed;
    int error = place_parse(views, place, &parsed, &item);

    if (error)
        return error;
    file->memo = parsed;
    error = content_open(views, &place->content, &version, &file->stored);
    if (error)
        return error;
    file->origin = stored_origin(file->stored);
    return conversion_open(parsed->checkpoint, item, place->target, &file->origin,
                           &file->conversion);
}

const struct kind converted_kind = {.open = converted_open};

struct meta {
    struct memo memo;
    struct buffer json;
};

static void meta_destroy(struct memo *memo)
{
    struct meta *meta = (struct meta *)memo;

    buffer_free(&meta->json);
    free(meta);
}

static void meta_item_name(void *context, const struct item *item, struct buffer *name)
{
    char stem[NAME_SIZE];

    (void)context;
    item_stem(item, stem);
    buffer_put(name, stem, strlen(stem));
}

static int meta_get(struct views *views, const struct place *place, struct meta **found)
{
    struct digest key = place_checkpoint_key(place, MEMO_META);
    const struct item *root;
    struct parsed *parsed;

    *found = memo_find(&views->tables, key, 0);
    if (*found)
        return 0;
    struct meta *meta = calloc(1, sizeof *meta);
    if (!meta)
        return fail_memory();
    int error = place_parse(views, place, &parsed, &root);
    if (!error) {
        error = checkpoint_describe(parsed->checkpoint, meta_item_name, NULL, &meta->json);
        memo_release(parsed);
    }
    if (error) {
        meta_destroy(&meta->memo);
        return error;
    }
    meta->memo.destroy = meta_destroy;
    meta->memo.bytes = sizeof *meta + meta->json.capacity;
    memo_keep(&views->tables, key, 0, &meta->memo);
    *found = meta;
    return 0;
}

static int meta_open(struct views *views, const struct place *place, struct view_file *file)
{
    struct meta *meta;
    int error = meta_get(views, place, &meta);

    if (error)
        return error;
    file->memo = meta;
    file->bytes = meta->json.data;
    file->size = meta->json.size;
    return 0;
}

int place_meta(struct views *views, struct place *place)
{
    static const struct kind kind = {.open = meta_open};
    struct meta *meta;
    int error = meta_get(views, place, &meta);

    if (error)
        return error;
    place_as_file(place, &kind, meta->json.size);
    memo_release(meta);
    return 0;
}
