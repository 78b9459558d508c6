/* Opening archives and reading their folders, as every command does it. */
#include "base/buffer.h"
#include "cli/cli.h"
#include "base/mountinfo.h"

#include <dirent.h>
#include <signal.h>
#include <stdlib.h>

static void on_warning(void *context, const char *message)
{
    (void)context;
    say("%s", message);
}

int archive_explain_busy(const char *path, int error)
{
    struct mount_entry mount;

    if (error != -EBUSY || !mounts_find_writer(path, &mount))
        return error;
    return fail(error,
                "%s is mounted at %s, and takes one writer at a time; write through that folder, "
                "or run 'epochfs unmount %s' first",
                path, mount.folder, mount.folder);
}

int archive_open(const char *path, const struct epochfs_options *options, struct epochfs **fs)
{
    struct epochfs_options chosen = *options;

    /* A limit on file size then fails the write, as a full disk does. */
    signal(SIGXFSZ, SIG_IGN);
    chosen.warn = on_warning;
    return archive_explain_busy(path, epochfs_open(path, &chosen, fs));
}

int archive_open_to_read(const struct call *call, struct epochfs **fs)
{
    struct epochfs_options options = call->settings.options;

    options.read_only = true;
    options.create = false;
    return archive_open(call->operands[0], &options, fs);
}

int archive_close(struct epochfs *fs, int status)
{
    return epochfs_close(fs) ? report(NULL) : status;
}

int listing_add(struct listing *listing, const char *name)
{
    int error = array_reserve(&listing->names, &listing->capacity, listing->count + 1,
                              sizeof *listing->names);
    if (error)
        return error;
    listing->names[listing->count] = strdup(name);
    if (!listing->names[listing->count])
        return fail_memory();
    listing->count++;
    return 0;
}

static int compare_names(const void *a, const void *b)
{
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

void listing_sort(struct listing *listing)
{
    if (listing->count)
        qsort(listing->names, listing->count, sizeof *listing->names, compare_names);
}

static int on_name(void *context, const char *name, epochfs_node node, uint32_t type)
{
    (void)node, (void)type;
    return listing_add(context, name);
}

int listing_read(struct epochfs *fs, epochfs_node folder, struct listing *listing)
{
    *listing = (struct listing){0};
    int error = epochfs_list(fs, folder, on_name, listing);
    if (error)
        listing_free(listing);
    listing_sort(listing);
    return error;
}

int listing_read_local(const char *folder, struct listing *listing)
{
    DIR *stream = opendir(folder);
    int error = stream ? 0 : fail_errno();

    *listing = (struct listing){0};
    if (!stream)
        return error;
    for (bool more = true; more && !error;) {
        errno = 0;
        const struct dirent *entry = readdir(stream);
        more = entry;
        if (!entry)
            error = errno ? fail_errno() : 0;
        else if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            error = listing_add(listing, entry->d_name);
    }
    closedir(stream);
    if (error)
        listing_free(listing);
    listing_sort(listing);
    return error;
}

void listing_free(struct listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        free(listing->names[i]);
    free(listing->names);
    *listing = (struct listing){0};
}
