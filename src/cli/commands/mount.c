/* `epochfs mount`: serves archives at a folder. */
#include "cli/daemonize.h"

static int mount_run(const struct call *call)
{
    struct launch launch;
    int status = launch_init(&launch, call, call->count);

    if (status == STATUS_OK)
        status = call_flag(call, "foreground") ? launch_foreground(&launch)
                                               : launch_background(&launch, false);
    launch_free(&launch);
    return status;
}

const struct command command_mount = {
    .name = "mount",
    .usage = "[-f] [-o OPTS] ARCHIVE... DIR",
    .summary = "show an archive as a folder",
    .description = "Mounts ARCHIVE at DIR, making both if they are missing, and returns when DIR\n"
                   "is usable. With -o ro, several archives merge into one tree.\n",
    .example = "  epochfs mount -o atomic_saves,history=3 run.epochs ckpt\n",
    .flags = {{'f', "foreground", NULL, "stay, and print messages, until unmounted"}, FLAG_OPTIONS},
    .settings = FOR_MOUNTING,
    .least = 2,
    .most = OPERANDS_ANY,
    .run = mount_run,
};
