#include "base/spawn.h"

#include "base/path.h"

#include <spawn.h>
#include <sys/wait.h>

static int start(const char *const *words, int stream, int to, pid_t *child)
{
    int other = stream == STDOUT_FILENO ? STDERR_FILENO : STDOUT_FILENO;
    posix_spawn_file_actions_t actions;
    int number = posix_spawn_file_actions_init(&actions);

    if (number)
        return fail_memory();
    number = posix_spawn_file_actions_adddup2(&actions, to, stream);
    if (!number)
        number = posix_spawn_file_actions_addopen(&actions, other, "/dev/null", O_WRONLY, 0);
    if (!number)
        number = posix_spawnp(child, words[0], &actions, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    return number ? fail(-number, "cannot run %s: %s", words[0], error_name(number)) : 0;
}

int spawn_capture(const char *const *words, int stream, struct buffer *output)
{
    char piece[4096];
    int ends[2], status;
    pid_t child = 0;
    ssize_t count;

    if (pipe2(ends, O_CLOEXEC))
        return fail_errno();
    int error = start(words, stream, ends[1], &child);
    close(ends[1]);
    while (!error && (count = TEMP_FAILURE_RETRY(read(ends[0], piece, sizeof piece))) > 0)
        buffer_put(output, piece, (size_t)count);
    close(ends[0]);
    if (error)
        return error;
    if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return fail(-ECHILD, "cannot wait for %s; do not ignore SIGCHLD", words[0]);
    buffer_printf(output, "%s", "");
    error = buffer_status(output);
    return error ? error : WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
