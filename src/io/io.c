#include "io/io.h"

#include "base/path.h"
#include "base/url.h"

int io_open_failed(const char *path, enum io_mode mode, int error)
{
    if (path_is_url(path))
        return fail(error, "cannot open %s: %s", path, error_text());
    switch (error) {
    case -EBUSY:
        return fail(error, "%s is in use by another writer; unmount it there, or use -o ro", path);
    case -ENOLCK:
        return fail(error, "%s is on a filesystem without locks; keep it on another one", path);
    case -EISDIR:
    case -ESPIPE:
        return fail(error, "%s is not a regular file; name an archive, such as run.epochs", path);
    case -EACCES:
    case -EPERM:
    case -EROFS:
        return fail(error, "cannot open %s: %s; check its permissions%s", path, error_name(-error),
                    mode == IO_READ ? "" : ", or use -o ro");
    default:
        return fail(error, "cannot open %s: %s; check the path", path, error_name(-error));
    }
}

int io_check_writable(const struct io *io, const char *path, bool local_lock_will_do)
{
    if (!io->writer)
        return fail(-EROFS, "%s is in a place that can only be read; use -o ro", path);
    const char *local =
        local_lock_will_do || !io->writer->local_lock ? NULL : io->writer->local_lock(path);
    if (local)
        return fail(-ENOLCK,
                    "%s is on a filesystem mounted with %s, so its lock would not stop a writer "
                    "on another machine; if there is none, use -o local_lock",
                    path, local);
    int error = io->writer->probe ? io->writer->probe(path) : 0;
    if (error)
        return fail(-EOPNOTSUPP,
                    "%s is in a folder that cannot read back what is appended to a file (%s); "
                    "write it on a disk and copy it there, or give `rclone mount` the option "
                    "--vfs-cache-mode writes",
                    path, error_name(-error));
    return 0;
}

int io_spare_path(const char *path, char spare[PATH_MAX])
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;

    int size = snprintf(spare, PATH_MAX, "%.*s.%s.spare", (int)(name - path), path, name);
    return size < PATH_MAX ? 0 : -ENAMETOOLONG;
}

bool io_is_spare_of(const char *path, const char *archive)
{
    const char *extension = strrchr(path, '.');
    char spare[PATH_MAX];
    struct stat ours, theirs;

    return extension && strcmp(extension, ".spare") == 0 && !io_spare_path(archive, spare) &&
           !lstat(spare, &ours) && !lstat(path, &theirs) && same_file(&ours, &theirs);
}
