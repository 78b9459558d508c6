/* Stands in for this layer in a build without libcurl. */
#include "remote/remote.h"

static int refuse(const struct io *io, const char *path, enum io_mode mode, void **file)
{
    (void)io, (void)path, (void)mode, (void)file;
    return fail(-EPROTONOSUPPORT, "this epochfs was built without libcurl, so it opens no URLs");
}

static const struct io_writer no_writer;
static const struct io_remote no_remote;

const struct io io_url = {.open = refuse, .writer = &no_writer, .remote = &no_remote};
