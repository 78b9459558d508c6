/* Files that a view generates whole, such as meta.json. The cache keeps their bytes. */
#include "views/node.h"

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

static void generated_clear(void *entry)
{
    buffer_free(&((struct generated_file *)entry)->content);
}

static int generated_get(struct views *views, const struct view_node *node,
                         struct generated_file **found)
{
    static const struct memo_type type = {
        .size = sizeof **found, .build = generated_build, .clear = generated_clear};
    struct digest payload = hash_128(node->payload, sizeof node->payload);

    assert(node->ops->generate);
    return memo_get(views, &type, MEMO_KEY((uintptr_t)node->ops, payload.low, payload.high), node,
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
