/* The back end for archives at URLs: in a bucket, or on a web server.
 *
 * The object that a URL names is either a plain archive, which is read by range, or a head. A head
 * maps the log to segments, which are immutable objects under KEY.segments/:
 *
 *   append -> spool, on this machine -> segments, several at once -> the head, with If-Match
 *   read   <- spool, or a pack, or the cache on this machine <- ranges of segments
 *
 * What always holds:
 *   - A head names only segments that the store has acknowledged, and its size is the end of a
 *     commit. So whoever reads it sees a whole prefix of the log.
 *   - Each head replaces the one that its writer last saw, or fails. So the log never forks.
 *   - No name of a segment is used twice, so the cache is never stale.
 *   - A segment is deleted only after a head without it was stored.
 *   - A store that does not answer is never -EIO, which the log would take for damage.
 *
 * epochfs(5) specifies the objects. */
#pragma once

#include "base/url.h"
#include "io/io.h"

extern const struct io io_url;

/* The back end for a path. `local`, or with NULL the system's, serves all that are no URLs. */
static inline const struct io *io_for(const char *path, const struct io *local)
{
    return path_is_url(path) ? &io_url : local ? local : &io_system;
}
