/* Writes a file through the installed library, reads it back after reopening, and prints it. */
#include <epochfs.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static void check(ssize_t result)
{
    if (result < 0) {
        fprintf(stderr, "%s\n", epochfs_error());
        exit(1);
    }
}

int main(int argc, char **argv)
{
    struct epochfs_new what = {.mode = S_IFREG | 0644};
    struct epochfs_options options;
    struct epochfs_file *file;
    struct epochfs_stat stat;
    struct epochfs *fs;
    char text[16] = "";

    if (argc != 2)
        return 2;
    epochfs_options_init(&options);
    options.create = true;
    check(epochfs_open(argv[1], &options, &fs));
    check(epochfs_file_create(fs, EPOCHFS_ROOT, "greeting", &what, O_WRONLY, &stat, &file));
    check(epochfs_file_write(file, "hello", 5, 0));
    check(epochfs_file_close(file));
    check(epochfs_close(fs));

    check(epochfs_open(argv[1], NULL, &fs));
    check(epochfs_resolve(fs, "greeting", true, &stat));
    check(epochfs_file_open(fs, stat.node, O_RDONLY, &file));
    check(epochfs_file_read(file, text, sizeof(text) - 1, 0));
    check(epochfs_file_close(file));
    check(epochfs_close(fs));
    printf("%s %s\n", text, epochfs_version());
    return 0;
}
