/* Picks the subcommand. */
#include "cli/cli.h"

#include <signal.h>

const struct command *const commands[] = {
    &command_mount,   &command_unmount, &command_run,   &command_ls,
    &command_cat,     &command_add,     &command_get,   &command_rm,
    &command_saves,   &command_info,    &command_log,   &command_diff,
    &command_verify,  &command_repair,  &command_prune, &command_thin,
    &command_compact, &command_sync,    NULL,
};

static const struct command *command_find(const char *name)
{
    if (strcmp(name, "umount") == 0)
        return &command_unmount;
    for (size_t i = 0; commands[i]; i++)
        if (strcmp(commands[i]->name, name) == 0)
            return commands[i];
    return NULL;
}

static int refuse_command(const char *name)
{
    struct guess guess = {.typed = name};

    for (size_t i = 0; commands[i]; i++)
        guess_offer(&guess, commands[i]->name);
    guess_offer(&guess, "--help");
    guess_offer(&guess, "--version");
    guess_refuse(&guess, "command", "", "");
    return usage_error(NULL, "%s", error_text());
}

/* mount(8) runs `epochfs ARCHIVE DIR -o OPTS`. A mistyped command must not pass for that, or it
 * would become a new archive. */
static bool is_fstab_form(char **words)
{
    return words[1] && words[2] && strncmp(words[2], "-o", 2) == 0 &&
           (strpbrk(words[0], "/.") || access(words[0], F_OK) == 0);
}

static int help(const char *name)
{
    const struct command *command = name ? command_find(name) : NULL;

    if (name && !command)
        return refuse_command(name);
    if (command)
        help_command(command);
    else
        help_overview(stdout);
    return STATUS_OK;
}

static int dispatch(char **words)
{
    const char *first = words[0];

    if (!first) {
        help_overview(stderr);
        return STATUS_USAGE;
    }
    if (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0 || strcmp(first, "help") == 0)
        return help(words[1]);
    if (strcmp(first, "--version") == 0 || strcmp(first, "-V") == 0) {
        printf("epochfs %s\n", epochfs_version());
        return STATUS_OK;
    }
    if (strcmp(first, "--complete") == 0) {
        help_complete(words + 1);
        return STATUS_OK;
    }
    const struct command *command = command_find(first);
    if (command)
        return call_run(command, words + 1);
    return is_fstab_form(words) ? call_run(&command_mount, words) : refuse_command(first);
}

/* If descriptor 1 or 2 is closed, the archive could get that number and have messages written into
 * it. /dev/null fills the gap, opened in the wrong direction so that using it still fails. */
static bool fill_standard_descriptors(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", fd ? O_RDONLY : O_WRONLY) != fd)
            return false;
    return true;
}

int main(int argc, char **argv)
{
    if (argc < 1 || !fill_standard_descriptors())
        return STATUS_FAILED;
    /* If it is inherited as ignored, the exit status of git, the daemon or a job is lost. */
    signal(SIGCHLD, SIG_DFL);
    int status = dispatch(argv + 1);
    if (fflush(stdout) || ferror(stdout)) {
        say("cannot write to standard output: %s", error_name(errno));
        return STATUS_FAILED;
    }
    return status;
}
