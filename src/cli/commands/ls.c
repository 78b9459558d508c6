#include "cli/cli.h"
#include "base/path.h"
#include "base/units.h"

struct lister {
    struct epochfs *fs;
    bool details, recursive, json;
    struct json_list items;
    struct trail path; /* Below the folder that was asked for. */
    char target[PATH_MAX];
    int status;
};

static const struct kind {
    uint32_t type;
    char letter;
    const char *name;
} kinds[] = {
    {S_IFDIR, 'd', "folder"},  {S_IFLNK, 'l', "link"}, {S_IFIFO, 'p', "fifo"},
    {S_IFSOCK, 's', "socket"}, {S_IFREG, '-', "file"},
};

static const struct kind *kind_of(uint32_t mode)
{
    const struct kind *kind = kinds;

    while (kind->type != (mode & S_IFMT) && kind->type != S_IFREG)
        kind++;
    return kind;
}

const char *type_name(uint32_t mode)
{
    return kind_of(mode)->name;
}

static struct words mode_words(uint32_t mode)
{
    struct words words = {"?rwxrwxrwx"};

    words.text[0] = kind_of(mode)->letter;
    for (int bit = 0; bit < 9; bit++)
        if (!(mode & 0400U >> bit))
            words.text[1 + bit] = '-';
    for (int i = 0; i < 3; i++) {
        char *letter = &words.text[3 + 3 * i];
        if (mode & (uint32_t)S_ISUID >> i)
            *letter = (*letter == 'x' ? "sst" : "SST")[i];
    }
    return words;
}

static json_t *entry_json(const char *path, const struct epochfs_stat *stat, const char *target)
{
    const char *slash = strrchr(path, '/');
    double mtime = (double)stat->mtime.tv_sec + (double)stat->mtime.tv_nsec / NANOSECONDS;

    return json_pack(
        "{so so ss sI sI sI sI sI sf sb so}", "name", json_name(slash ? slash + 1 : path), "path",
        json_name(path), "type", kind_of(stat->mode)->name, "size", (json_int_t)stat->size, "mode",
        (json_int_t)(stat->mode & 07777), "links", (json_int_t)stat->links, "uid",
        (json_int_t)stat->uid, "gid", (json_int_t)stat->gid, "mtime", mtime, "incomplete",
        (stat->flags & EPOCHFS_INCOMPLETE) != 0, "target", json_name(target));
}

static int show(struct lister *lister, const struct epochfs_stat *stat)
{
    const char *target = S_ISLNK(stat->mode) ? lister->target : NULL;
    int error =
        target ? epochfs_readlink(lister->fs, stat->node, lister->target, sizeof lister->target)
               : 0;

    if (error < 0)
        return error;
    if (lister->json)
        return json_list_add(&lister->items, entry_json(lister->path.text, stat, target));
    if (lister->details)
        printf("%s %9s  %s  ", mode_words(stat->mode).text,
               S_ISREG(stat->mode) ? size_words(stat->size).text : "-",
               time_words(stat->mtime.tv_sec).text);
    print_name(lister->path.text);
    if (lister->details && target) {
        fputs(" -> ", stdout);
        print_name(target);
    }
    puts(lister->details && stat->flags & EPOCHFS_INCOMPLETE ? "  (incomplete)" : "");
    return 0;
}

static int list_folder(struct lister *lister, epochfs_node folder);

static int list_entry(struct lister *lister, epochfs_node folder, const char *name)
{
    struct epochfs_stat stat;

    /* In a view, a lookup can mean parsing a checkpoint. */
    if (!lister->details && !lister->json && !lister->recursive)
        return show(lister, &(struct epochfs_stat){0});
    int error = epochfs_lookup(lister->fs, folder, name, &stat);
    if (error)
        return error == -ENOENT ? 0 : error; /* A writer has removed it since. */
    error = show(lister, &stat);
    if (!error && lister->recursive && S_ISDIR(stat.mode))
        error = list_folder(lister, stat.node);
    epochfs_forget(lister->fs, stat.node, 1);
    return error;
}

static int list_folder(struct lister *lister, epochfs_node folder)
{
    size_t size = lister->path.size;
    struct listing listing;
    int error = listing_read(lister->fs, folder, &listing);

    for (size_t i = 0; i < listing.count; i++) {
        if (trail_push(&lister->path, listing.names[i]) ||
            list_entry(lister, folder, listing.names[i]))
            lister->status = report(lister->path.text);
        trail_cut(&lister->path, size);
    }
    listing_free(&listing);
    return error;
}

static int list_path(struct lister *lister, const char *path)
{
    struct epochfs_stat stat;
    int error = epochfs_resolve(lister->fs, path, true, &stat);

    /* A link to a folder stands for the folder, and any other link for itself. */
    if (error || !S_ISDIR(stat.mode)) {
        if (!error)
            epochfs_forget(lister->fs, stat.node, 1);
        error = epochfs_resolve(lister->fs, path, false, &stat);
    }
    if (error)
        return error;
    if (S_ISDIR(stat.mode)) {
        error = list_folder(lister, stat.node);
    } else {
        error = trail_push(&lister->path, path);
        error = error ? error : show(lister, &stat);
    }
    epochfs_forget(lister->fs, stat.node, 1);
    if (!error && lister->json)
        json_list_end(&lister->items);
    return error;
}

static int ls_run(const struct call *call)
{
    const char *path = call->count > 1 ? call->operands[1] : "/";
    struct lister lister = {
        .details = call_flag(call, "long"),
        .recursive = call_flag(call, "recursive"),
        .json = call_flag(call, "json"),
    };

    if (archive_open_to_read(call, &lister.fs))
        return report(NULL);
    if (list_path(&lister, path))
        lister.status = report(path);
    return archive_close(lister.fs, lister.status);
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
    .run = ls_run,
};
