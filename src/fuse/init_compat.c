/* Answers FUSE_INIT, the request in which the kernel and the daemon agree on features and limits.
 *
 * libfuse before 3.17 cannot ask the kernel for parallel lookups or for mapping direct files. So
 * the kernel's first request is answered here, and then shown to libfuse. The kernel rejects
 * libfuse's second answer with ENOENT, as one to a finished request, and libfuse ignores that. */
#include "fuse/loop.h"

#include <linux/fuse.h>

/* Newer than the oldest kernel headers that this builds with. */
#define INIT_EXTENDED (UINT32_C(1) << 30)
#define INIT2_MAP_DIRECT (UINT32_C(1) << 4)

enum {
    PROTOCOL_MINOR = 31, /* What libfuse 3.10 speaks. */
    BACKGROUND_MAX = 32, /* Readahead, write-back and release; fewer than there are threads. */
};

/* No writeback cache: it would reorder writes, and let a rename overtake them. */
static const uint32_t WANTED = FUSE_ASYNC_READ | FUSE_ATOMIC_O_TRUNC | FUSE_BIG_WRITES |
                               FUSE_HAS_IOCTL_DIR | FUSE_AUTO_INVAL_DATA | FUSE_DO_READDIRPLUS |
                               FUSE_READDIRPLUS_AUTO | FUSE_PARALLEL_DIROPS | FUSE_MAX_PAGES |
                               INIT_EXTENDED;

struct init_offer {
    struct fuse_in_header header;
    uint32_t major, minor, max_readahead, flags, flags2;
};

struct init_answer {
    struct fuse_out_header header;
    uint32_t major, minor, max_readahead, flags;
    uint16_t max_background, congestion_threshold;
    uint32_t max_write, time_granularity;
    uint16_t max_pages, map_alignment;
    uint32_t flags2, unused[7];
};

_Static_assert(sizeof(struct init_answer) == sizeof(struct fuse_out_header) + 64,
               "the kernel's layout");

int handshake_answer(struct adapter *adapter, const struct fuse_buf *request)
{
    struct init_offer offer = {0};

    memcpy(&offer, request->mem, min_u64(request->size, sizeof offer));
    if (offer.header.opcode != FUSE_INIT || offer.major != 7 || offer.minor < 23)
        return fail(-EPROTO, "this kernel's FUSE is too old; use Linux 3.15 or later");
    struct init_answer answer = {
        .header = {.len = sizeof answer, .unique = offer.header.unique},
        .major = offer.major,
        .minor = PROTOCOL_MINOR,
        .max_readahead = offer.max_readahead,
        .flags = offer.flags & WANTED,
        .flags2 = offer.flags & INIT_EXTENDED ? offer.flags2 & INIT2_MAP_DIRECT : 0,
        .max_background = BACKGROUND_MAX,
        .congestion_threshold = BACKGROUND_MAX,
        .max_write = REQUEST_DATA_MAX,
        .time_granularity = 1,
        .max_pages = (uint16_t)(REQUEST_DATA_MAX / (size_t)getpagesize()),
    };
    if (write(fuse_session_fd(adapter->session), &answer, sizeof answer) < 0)
        return fail(-EIO, "cannot write to /dev/fuse: %s", error_name(errno));
    adapter->cache.maps_direct = answer.flags2 & INIT2_MAP_DIRECT;
    fuse_session_process_buf(adapter->session, request);
    return fuse_session_exited(adapter->session) ? fail(-EPROTO, "libfuse refused the session") : 0;
}
