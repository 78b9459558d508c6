/* The calls about saves, but for their lists. */
#include "saves/saves.h"
#include "api/handle.h"
#include "saves/fields.h"

int epochfs_saves(struct epochfs *fs, const char *folder, unsigned flags,
                  epochfs_save_info_fn *each, void *context)
{
    const struct epochfs_save_info *save;
    struct epochfs_save_list *list;

    if (flags & EPOCHFS_FOLLOW)
        return fail(-EINVAL, "only epochfs_saves_open() follows");
    int result = epochfs_saves_open(fs, folder, flags, &list);
    if (result)
        return result;
    while (!result && (result = epochfs_saves_next(list, &save)) > 0)
        result = each(context, save);
    epochfs_saves_close(list);
    return result;
}

/* ---- Finding a save by its number ---- */

/* The folders whose saves could be meant. */
struct run_choice {
    bool numbered;  /* Only saves with a number count. */
    size_t folders; /* Below the root, that have a complete save. */
    uint64_t id;
    struct buffer view; /* The first of them, in .epochs and with a final slash. */
    size_t series;      /* Of that folder. */
};

static int folder_note(void *context, const struct series_saves *series)
{
    struct run_choice *choice = context;
    bool any = false;

    for (const struct save *save = series->all; save < series->all + series->count; save++)
        any |= save->resumable && save->complete && save->exists &&
               (save->numbered || !choice->numbered);
    if (!any || series->folder == PATH_ROOT || (choice->folders && choice->id == series->folder) ||
        choice->folders++)
        return 0;
    choice->id = series->folder;
    buffer_printf(&choice->view, ".epochs/%s/", series->folder_path);
    return buffer_status(&choice->view);
}

static int series_note(void *context, const struct series_saves *series)
{
    size_t i = 0;

    while (i < series->count && !series->all[i].resumable)
        i++;
    ((struct run_choice *)context)->series += i < series->count;
    return 0;
}

static int path_check(struct epochfs *fs, const struct buffer *path)
{
    struct epochfs_stat stat;
    int error = buffer_status(path);

    if (!error && !(error = epochfs_resolve(fs, (const char *)path->data, false, &stat)))
        epochfs_forget(fs, stat.node, 1);
    return error;
}

/* Appends to the view of a folder where its `latest` leads. */
static int latest_put(struct epochfs *fs, uint64_t folder, struct buffer *view)
{
    struct save_place place;
    int error = saves_latest(views_saves(fs->views), folder, 0, &place);

    return error ? error : views_place_text(fs->views, folder, 0, &place, view);
}

/* Chooses the root if that has a complete save, or else the only folder that has one. But a file
 * such as pretrained.pt in the root must not pass for the run in a folder. */
static int run_choose(struct epochfs *fs, struct run_choice *choice)
{
    struct saves *saves = views_saves(fs->views);
    struct save_place place = {0};
    int error = saves_latest(saves, PATH_ROOT, 0, &place);
    bool in_root = !error;

    choice->numbered = in_root;
    if (error == -ENOENT || (in_root && !place.epoch))
        error = saves_list(saves, PATH_ROOT, "", SAVES_BELOW, folder_note, choice);
    if (error)
        return error;
    if (choice->folders + in_root > 1)
        return fail(-EINVAL, "several folders have saves, so name one, as in %slatest%s",
                    (const char *)choice->view.data, in_root ? " or .epochs/latest" : "");
    if (in_root) {
        choice->id = PATH_ROOT;
        buffer_printf(&choice->view, ".epochs/");
    }
    return choice->folders || in_root ? 0 : -ENOENT;
}

/* The records of one name have numbers too. Beside another series, the same number would stand for
 * another moment of the run. */
static int number_put(struct epochfs *fs, struct run_choice *choice, int64_t number)
{
    struct buffer *view = &choice->view;
    size_t size = view->size;

    buffer_printf(view, "%" PRId64, number);
    int error = path_check(fs, view);
    if (error != -ENOENT)
        return error;
    view->size = size;
    error = saves_list(views_saves(fs->views), choice->id, "", SAVES_RETIRED, series_note, choice);
    if (error || (error = choice->series == 1 ? latest_put(fs, choice->id, view) : -ENOENT))
        return error;
    while (view->data[view->size - 1] != '/')
        view->size--;
    buffer_printf(view, "%" PRId64, number);
    return path_check(fs, view);
}

int epochfs_find_save(struct epochfs *fs, int64_t number, char *path, size_t capacity)
{
    struct run_choice choice = {0};
    int error = run_choose(fs, &choice);
    bool any = !error;

    if (any)
        error = number == EPOCHFS_LATEST ? latest_put(fs, choice.id, &choice.view)
                                         : number_put(fs, &choice, number);
    if (error == -ENOENT && any && number != EPOCHFS_LATEST)
        error_set("no save has the number %" PRId64, number);
    else if (error == -ENOENT)
        error_set("the archive has no complete save");
    else if (!error && choice.view.size >= capacity)
        error = fail(-ERANGE, "the path needs %zu bytes", choice.view.size + 1);
    else if (!error)
        snprintf(path, capacity, "%.*s", (int)choice.view.size, (const char *)choice.view.data);
    buffer_free(&choice.view);
    return error;
}

/* ---- Settings ---- */

int epochfs_set_pattern(struct epochfs *fs, const char *pattern)
{
    int error = pattern_check(pattern);

    return error ? error : setting_put(fs->tree, SETTING_PATTERN, pattern, strlen(pattern));
}

int epochfs_settle(struct epochfs *fs)
{
    return tree_writable(fs->tree) ? saves_settle(views_saves(fs->views), fs->opened) : 0;
}
