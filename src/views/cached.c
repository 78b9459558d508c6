#include "views/cached.h"

#include <stdlib.h>

static int find_or_build(struct views *views, const struct cached_type *type, struct digest key,
                         uint64_t generation, const void *input, void *found)
{
    struct memo_cache *cache = type->is_checkpoint ? &views->checkpoints : &views->tables;
    struct digest typed_key = MEMO_KEY((uintptr_t)type, key.low, key.high);
    struct memo *memo = memo_find(cache, typed_key, generation);

    assert(type->size >= sizeof *memo);
    if (!memo) {
        memo = calloc(1, type->size);
        if (!memo)
            return fail_memory();
        memo->destroy = type->destroy;
        memo->bytes = type->size;
        int error = type->build(views, input, memo);
        if (error) {
            type->destroy(memo);
            return error;
        }
        memo_keep(cache, typed_key, generation, memo);
    }
    memcpy(found, &memo, sizeof memo);
    return 0;
}

int cached_get(struct views *views, const struct cached_type *type, struct digest key,
               const void *input, void *found)
{
    return find_or_build(views, type, key, 0, input, found);
}

int cached_table_get(struct views *views, const struct cached_type *type, uint64_t path,
                     uint64_t number, void *found)
{
    struct table_input input = {.number = number};
    struct digest key = {.low = path, .high = number};
    int error = path_get(views->tree, path, &input.path);

    return error ? error : find_or_build(views, type, key, input.path.generation, &input, found);
}

struct generated_file {
    struct memo memo;
    struct buffer content;
};

static int generated_build(struct views *views, const void *input, void *entry)
{
    const struct view_node *node = input;
    struct generated_file *generated = entry;
    int error = node->ops->generate(views, node, &generated->content);

    generated->memo.bytes += generated->content.capacity;
    return error;
}

static void generated_destroy(struct memo *memo)
{
    buffer_free(&((struct generated_file *)memo)->content);
    free(memo);
}

static int generated_get(struct views *views, const struct view_node *node,
                         struct generated_file **found)
{
    static const struct cached_type type = {
        .size = sizeof **found, .build = generated_build, .destroy = generated_destroy};
    struct digest payload = hash_128(node->payload, sizeof node->payload);

    assert(node->ops->generate);
    return cached_get(views, &type, MEMO_KEY((uintptr_t)node->ops, payload.low, payload.high), node,
                      found);
}

int node_become_generated(struct views *views, struct view_node *node, const struct view_ops *ops)
{
    struct generated_file *generated;

    node->ops = ops;
    int error = generated_get(views, node, &generated);
    if (error)
        return error;
    node_become_file(node, ops, generated->content.size);
    memo_release(generated);
    return 0;
}

int generated_open(struct views *views, const struct view_node *node, struct view_file *file)
{
    struct generated_file *generated;
    int error = generated_get(views, node, &generated);

    if (error)
        return error;
    file->memo = generated;
    file->bytes = generated->content.data;
    file->size = generated->content.size;
    return 0;
}
