/* `epochfs ls`: lists a folder of an archive. */
#include "api/handle.h"
#include "cli/cli.h"

struct ls_walk {
    struct epochfs *fs;
    bool details, recursive, json;
    struct json_list items;
    struct path_buffer path; /* Below the folder that was asked for. */
    char target[PATH_MAX];
    int status;
};

static const struct ls_file_type {
    uint32_t type;
    char letter;
    const char *name;
} kinds[] = {
    {S_IFDIR, 'd', "folder"},  {S_IFLNK, 'l', "link"}, {S_IFIFO, 'p', "fifo"},
    {S_IFSOCK, 's', "socket"}, {S_IFREG, '-', "file"},
};

static const struct ls_file_type *kind_of(uint32_t mode)
{
    const struct ls_file_type *kind = kinds;

    while (kind->type != (mode & S_IFMT) && kind->type != S_IFREG)
        kind++;
    return kind;
}

const char *type_name(uint32_t mode)
{
    return kind_of(mode)->name;
}

static struct short_text mode_text(uint32_t mode)
{
    struct short_text result = {"?rwxrwxrwx"};

    result.text[0] = kind_of(mode)->letter;
    for (int bit = 0; bit < 9; bit++)
        if (!(mode & 0400U >> bit))
            result.text[1 + bit] = '-';
    for (int i = 0; i < 3; i++) {
        char *letter = &result.text[3 + 3 * i];
        if (mode & (uint32_t)S_ISUID >> i)
            *letter = (*letter == 'x' ? "sst" : "SST")[i];
    }
    return result;
}

static json_t *entry_json(const char *path, const struct epochfs_stat *stat, const char *target)
{
    const char *slash = strrchr(path, '/');
    double mtime = (double)stat->mtime.tv_sec + (double)stat->mtime.tv_nsec / NANOSECONDS;

    return json_pack("{so so ss sI sI sI sI sI sf sb sb so}", "name",
                     json_name(slash ? slash + 1 : path), "path", json_name(path), "type",
                     kind_of(stat->mode)->name, "size", (json_int_t)stat->size, "mode",
                     (json_int_t)(stat->mode & 07777), "links", (json_int_t)stat->links, "uid",
                     (json_int_t)stat->uid, "gid", (json_int_t)stat->gid, "mtime", mtime,
                     "incomplete", (stat->flags & EPOCHFS_INCOMPLETE) != 0, "thinned",
                     (stat->flags & EPOCHFS_THINNED) != 0, "target", json_name(target));
}

static int show(struct ls_walk *walk, const struct epochfs_stat *stat)
{
    const char *target = S_ISLNK(stat->mode) ? walk->target : NULL;
    int error =
        target ? epochfs_readlink(walk->fs, stat->node, walk->target, sizeof walk->target) : 0;

    if (error < 0)
        return error;
    if (walk->json)
        return json_list_add(&walk->items, entry_json(walk->path.text, stat, target));
    if (walk->details)
        printf("%s %9s  %s  ", mode_text(stat->mode).text,
               S_ISREG(stat->mode) ? size_text(stat->size).text : "-",
               time_text(stat->mtime.tv_sec).text);
    print_name(walk->path.text);
    if (walk->details && target) {
        fputs(" -> ", stdout);
        print_name(target);
    }
    fputs(walk->details && stat->flags & EPOCHFS_THINNED ? "  (thinned)" : "", stdout);
    puts(walk->details && stat->flags & EPOCHFS_INCOMPLETE ? "  (incomplete)" : "");
    return 0;
}

static int list_folder(struct ls_walk *walk, epochfs_node folder);

static int list_entry(struct ls_walk *walk, epochfs_node folder, const char *name)
{
    struct epochfs_stat stat;

    /* Names alone need no lookup, which in a view can mean parsing a checkpoint. */
    if (!walk->details && !walk->json && !walk->recursive)
        return show(walk, &(struct epochfs_stat){0});
    int error = epochfs_lookup(walk->fs, folder, name, &stat);
    if (error)
        return error == -ENOENT ? 0 : error; /* A writer has removed it since. */
    error = show(walk, &stat);
    if (!error && walk->recursive && S_ISDIR(stat.mode))
        error = list_folder(walk, stat.node);
    epochfs_forget(walk->fs, stat.node, 1);
    return error;
}

static int list_folder(struct ls_walk *walk, epochfs_node folder)
{
    size_t size = walk->path.size;
    struct name_list listing;
    int error = name_list_of_node(walk->fs, folder, &listing);

    for (size_t i = 0; i < listing.count; i++) {
        if (path_push(&walk->path, listing.names[i]) || list_entry(walk, folder, listing.names[i]))
            walk->status = report(walk->path.text);
        path_cut(&walk->path, size);
    }
    name_list_free(&listing);
    return error;
}

static int list_path(struct ls_walk *walk, const char *path)
{
    struct epochfs_stat stat;
    int error = epochfs_resolve(walk->fs, path, true, &stat);

    /* A link to a folder stands for the folder, and any other link for itself. */
    if (error || !S_ISDIR(stat.mode)) {
        if (!error)
            epochfs_forget(walk->fs, stat.node, 1);
        error = epochfs_resolve(walk->fs, path, false, &stat);
    }
    if (error)
        return error;
    if (S_ISDIR(stat.mode)) {
        error = list_folder(walk, stat.node);
    } else {
        error = path_push(&walk->path, path);
        error = error ? error : show(walk, &stat);
    }
    epochfs_forget(walk->fs, stat.node, 1);
    if (!error && walk->json)
        json_list_end(&walk->items);
    return error;
}

static int ls_read(const struct call *call, struct epochfs *fs)
{
    const char *path = call->count > 1 ? call->operands[1] : "/";
    struct ls_walk walk = {
        .fs = fs,
        .details = call_flag(call, "long"),
        .recursive = call_flag(call, "recursive"),
        .json = call_flag(call, "json"),
    };

    return list_path(&walk, path) ? report(path) : walk.status;
}

const struct command command_ls = {
    .name = "ls",
    .usage = "[-l] [-R] [--json] [-o OPTS] ARCHIVE [PATH]",
    .summary = "list files, epochs, tensors or versions",
    .description = "Lists PATH, or the root, without mounting. PATH may lie in one of the views:\n"
                   ".epochs, .tensors or .history.\n",
    .example = "  epochfs ls -l run.epochs .tensors/epoch3.pt/model\n",
    .flags = {{'l', "long", NULL, "show mode, size and time"},
              {'R', "recursive", NULL, "list the folders below too"},
              FLAG_JSON,
              FLAG_OPTIONS},
    .settings = FOR_READING,
    .least = 1,
    .most = 2,
    .read = ls_read,
};
