/* The command line. Each subcommand is one file that defines one `struct command`, and main.c lists
 * them. Parsing, --help, suggestions and shell completion all follow from those definitions. */
#ifndef CLI_CLI_H
#define CLI_CLI_H

#include "base/error.h"
#include "cli/output.h"
#include "api/options.h"

#include <limits.h>

enum { STATUS_OK, STATUS_FAILED, STATUS_USAGE };
enum { FLAGS_MAX = 6, OPERANDS_ANY = INT_MAX };

struct flag {
    char letter; /* Or 0. */
    const char *name;
    const char *value; /* What help calls its value; NULL if it takes none. */
    const char *help;
};

/* -o, whose values gather in call->settings. */
#define FLAG_OPTIONS                                                                               \
    {                                                                                              \
        'o', "options", "OPTS", "set options from the list below, joined by commas"                \
    }
#define FLAG_JSON                                                                                  \
    {                                                                                              \
        0, "json", NULL, "print JSON"                                                              \
    }

struct call;

struct command {
    const char *name;
    const char *usage;       /* What follows the name. */
    const char *summary;     /* One line, for the list of commands. */
    const char *description; /* Lines of at most 80 columns, each with its newline. */
    const char *example;     /* The same, indented by two. */
    struct flag flags[FLAGS_MAX];
    unsigned settings; /* The groups of -o options that it takes: FOR_READING and so on. */
    int least, most;   /* Operands. */
    int (*run)(const struct call *call); /* Returns the exit status. */
};

struct call {
    const struct command *command;
    char **operands; /* Ends in NULL. */
    int count;
    int before_dashes; /* How many operands came before "--"; -1 without one. */
    const char *values[FLAGS_MAX];
    struct settings settings;
};

/* Every command, then NULL. */
extern const struct command *const commands[];
extern const struct command command_mount, command_unmount, command_run, command_ls, command_cat,
    command_add, command_get, command_info, command_log, command_diff, command_verify,
    command_prune, command_compact;

/* ---- call.c ---- */

/* Parses the words after a command's name, which end in NULL, and runs it. */
int call_run(const struct command *command, char **words);

/* The value of the flag with this long name: NULL if absent, "" if it takes none. */
const char *call_flag(const struct call *call, const char *name);

/* Says what is wrong with a call and where help is. Returns STATUS_USAGE. */
__attribute__((format(printf, 2, 3))) int usage_error(const struct command *command,
                                                      const char *format, ...);

/* ---- help.c ---- */

void help_overview(FILE *to);
void help_command(const struct command *command);
/* Prints what the last of `words` could become, or nothing where a file name is due. */
void help_complete(char **words);

/* ---- ls.c ---- */

/* What JSON calls the type in a mode: "file", "folder" and so on. */
const char *type_name(uint32_t mode);

/* ---- archive.c ---- */

/* Opens with warnings sent to standard error. A busy archive's message names its mount. */
int archive_open(const char *path, const struct epochfs_options *options, struct epochfs **fs);
/* Opens the call's first operand read-only, with its -o options. */
int archive_open_to_read(const struct call *call, struct epochfs **fs);
/* Closes, and returns `status`, or STATUS_FAILED after reporting a failure. */
int archive_close(struct epochfs *fs, int status);
/* Returns `error`. If it is -EBUSY and a mount writes to the archive, the message then names it. */
int archive_explain_busy(const char *path, int error);

/* A folder's names, sorted as people count: epoch9 before epoch10. */
struct listing {
    char **names;
    size_t count, capacity;
};

int listing_read(struct epochfs *fs, epochfs_node folder, struct listing *listing);
int listing_read_local(const char *folder, struct listing *listing);
int listing_add(struct listing *listing, const char *name);
void listing_sort(struct listing *listing);
void listing_free(struct listing *listing);

#endif
