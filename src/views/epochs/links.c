/* The links to a save: `latest`, and those to the best by a metric, such as `min-val_loss`. */
#include "base/text.h"
#include "views/epochs/epochs.h"

static int name_put(struct tree *tree, uint64_t id, struct buffer *text)
{
    struct path_info path;
    int error = path_get(tree, id, &path);

    if (!error)
        text_put(text, path.name);
    return error;
}

int views_place_text(struct views *views, uint64_t folder, unsigned flags,
                     const struct save_place *place, struct buffer *text)
{
    char wanted[NAME_SIZE], name[NAME_SIZE];
    int error = place->under ? name_put(views->tree, place->under, text) : 0;

    text_put(text, place->under ? "/" : "");
    if (!error && place->epoch) {
        snprintf(wanted, sizeof wanted, "%" PRIu64, place->epoch - 1);
        error = run_name_make(views, place->under ? place->under : folder, flags, wanted, name);
        buffer_printf(text, "%s%s", name, place->path ? "/" : "");
    }
    if (!error && place->path)
        error = name_put(views->tree, place->path, text);
    if (!place->epoch)
        buffer_printf(text, "%s%" PRIu64, place->path ? "/" : "", place->record);
    buffer_printf(text, "%s", ""); /* For its NUL. */
    return error ? error : buffer_status(text);
}

static int place_readlink(struct views *views, const struct view_node *link, char *target,
                          size_t capacity)
{
    struct buffer text = {0};
    int error = views_place_text(views, link->path, (unsigned)link->flags, &link->place, &text);

    if (!error)
        error = link_copy((const char *)text.data, text.size, target, capacity);
    buffer_free(&text);
    return error;
}

int node_for_place(struct views *views, const struct view_node *folder,
                   const struct save_place *place, struct view_node *node)
{
    static const struct view_ops ops = {.readlink = place_readlink};
    struct buffer text = {0};
    int error = views_place_text(views, folder->path, (unsigned)folder->flags, place, &text);

    *node = *folder;
    node->place = *place;
    node_become_link(node, &ops, text.size);
    buffer_free(&text);
    return error;
}

/* The kernel looks a link up again at each use, so its place is kept until the run changes. */
struct cached_place {
    struct memo memo;
    struct save_place place;
};

static int place_build(struct views *views, const void *input, void *entry)
{
    const struct table_input *wanted = input;
    const char *name = wanted->variant;
    struct cached_place *cached = entry;
    unsigned flags = (unsigned)wanted->folder->flags;

    if (!strcmp(name, LATEST))
        return saves_latest(views->saves, wanted->path.id, flags, &cached->place);
    return saves_best(views->saves, wanted->path.id, flags, name + strlen("min-"), name[1] == 'a',
                      &cached->place);
}

bool name_is_link(const char *name)
{
    return !strcmp(name, LATEST) || text_starts_with(name, "min-") ||
           text_starts_with(name, "max-");
}

int run_link_lookup(struct views *views, const struct view_node *folder, const char *wanted,
                    struct view_node *found)
{
    static const struct memo_type type = {.size = sizeof(struct cached_place),
                                          .build = place_build};
    struct cached_place *cached = NULL;
    int error = memo_table_get(views, &type, folder, wanted, &cached);

    if (!error)
        error = node_for_place(views, folder, &cached->place, found);
    memo_release(cached);
    return error;
}
