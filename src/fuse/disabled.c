/* Stands in for the FUSE adapter in a build that was configured with --disable-fuse. */
#include "base/error.h"
#include "fuse/daemon.h"

int daemon_check_device(void)
{
    return fail(-ENOSYS, "this build of epochfs cannot mount, since it was configured with "
                         "--disable-fuse; install one with FUSE (" WITHOUT_FUSE ")");
}

int daemon_serve(const struct daemon_config *config)
{
    (void)config;
    return daemon_check_device();
}
