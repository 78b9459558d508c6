#include "io/io.h"

#include "base/error.h"

int io_open_failed(const char *path, enum io_mode mode, int error)
{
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
    const char *local = local_lock_will_do ? NULL : io->writer->local_lock(path);
    if (!local)
        return 0;
    return fail(-ENOLCK,
                "%s is on a filesystem mounted with %s, so its lock would not stop a writer "
                "on another machine; if there is none, use -o local_lock",
                path, local);
}
