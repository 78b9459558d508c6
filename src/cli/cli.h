/* The command line. Each subcommand is one file that defines one `struct command`, and main.c lists
 * them. Parsing, --help, suggestions and shell completion all follow from those definitions. */
#pragma once

#include "api/options.h"
#include "cli/output.h"

enum { STATUS_OK, STATUS_FAILED, STATUS_USAGE };
enum { FLAGS_MAX = 7, OPERANDS_ANY = INT_MAX };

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
typedef int archive_read_fn(const struct call *call, struct epochfs *fs);

struct command {
    const char *name;
    const char *usage;                /* What follows the name. */
    const char *summary;              /* One line, for the list of commands. */
    const char *description;          /* Lines of at most 80 columns, each with its newline. */
    const char *example;              /* The same, indented by two. */
    struct flag flags[FLAGS_MAX + 1]; /* Up to the first without a name. */
    unsigned settings; /* The groups of -o options that it takes: FOR_READING and so on. */
    int least, most;   /* Operands. */
    /* One of the two is set, and returns the exit status. `read` is run by archive_read(). */
    int (*run)(const struct call *call);
    archive_read_fn *read;
};

/* What was given with -o. */
struct settings {
    struct epochfs_options options;
    char log[PATH_MAX]; /* Empty if not given. */
    char pattern[EPOCHFS_NAME_MAX + 1];
    bool has_pattern;
    char fuse[1024]; /* What goes on to libfuse. */
    uint64_t max_read;
    bool shared; /* Other users may enter the mount. */
};

struct call {
    const struct command *command;
    char **operands; /* Ends in NULL. */
    int count;
    int before_dashes; /* How many operands came before "--"; -1 without one. */
    const char *values[FLAGS_MAX];
    const struct flag *repeated; /* One with a value that was given twice. The last counts. */
    struct settings settings;
    /* What the operand ARCHIVE stands for; operands[0] is the first. Empty if the command mounts.
     */
    struct name_list archives;
};

/* Every command, then NULL. */
extern const struct command *const commands[];
extern const struct command command_mount, command_unmount, command_run, command_ls, command_cat,
    command_add, command_get, command_rm, command_saves, command_info, command_log, command_diff,
    command_verify, command_repair, command_prune, command_thin, command_compact, command_sync;

/* ---- args.c ---- */

/* Parses the words after a command's name, which end in NULL, and runs it. */
int call_run(const struct command *command, char **words);

/* The value of the flag with this long name: NULL if absent, "" if it takes none. */
const char *call_flag(const struct call *call, const char *name);

/* Says what is wrong with a call and where help is. Returns STATUS_USAGE. */
__attribute__((format(printf, 2, 3))) int usage_error(const struct command *command,
                                                      const char *format, ...);

/* ---- settings.c ---- */

/* An option_fn that takes one -o option for a `struct call`. */
int settings_take(void *call, struct option_given given);
/* Applies those that are no epochfs_options to an open archive. */
int settings_apply(const struct settings *settings, struct epochfs *fs);
void settings_print_help(unsigned groups);
/* Prints each way in which the last option of the list `typed` could end. */
void settings_complete(unsigned groups, const char *typed);

/* ---- suggest.c ---- */

/* Set `typed`, offer each known word, and `best` is the nearest, or NULL if none is near. */
struct guess {
    const char *typed, *best;
    size_t distance;
};

void guess_offer(struct guess *guess, const char *word);
/* Fails with "unknown NOUN 'TYPED'", and suggests the best word if there is one. */
int guess_refuse(const struct guess *guess, const char *noun, const char *typed_prefix,
                 const char *best_prefix);

/* ---- help.c ---- */

void help_overview(FILE *to);
void help_command(const struct command *command);
/* Prints what the last of `words` could become, or nothing if it must be a file name. */
void help_complete(char **words);

/* ---- commands/ls.c, commands/prune.c and commands/verify.c, for other commands ---- */

/* What JSON calls the type in a mode: "file", "folder" and so on. */
const char *type_name(uint32_t mode);
/* An epochfs_damage_fn that prints text. Its context is the `struct progress` to erase first. */
int damage_print(void *progress, const struct epochfs_damage *damage);
/* What a prune did, as an object; NULL for lack of memory. */
json_t *pruned_json(const struct epochfs_pruned *pruned);
/* Says if forgotten bytes stay in the archive's file, or would. */
void remnants_print(const struct epochfs_pruned *pruned, bool dry_run);
/* Names the remedy if bases hold much of an archive. */
void bases_print(const struct epochfs_usage *usage);
/* Says when a bucket gets its space back, if the archive is in one. */
void grace_print(const char *archive);

/* ---- mount_point.c ---- */

/* Fills an empty list with what an operand ARCHIVE stands for: itself, or the archives that are
 * mounted there. A mount of several or of the past is refused, unless the options for `reading`
 * are given, which then get the mount's `at` if they have none. */
int archives_find(const char *operand, struct name_list *archives, struct epochfs_options *reading);

/* ---- archive.c ---- */

/* Opens with warnings sent to standard error. A busy archive's message names its mount. */
int archive_open(const char *path, const struct epochfs_options *options, struct epochfs **fs);
/* Opens the call's archives read-only, runs `read`, and returns the exit status. */
int archive_read(const struct call *call, archive_read_fn *read);
/* Closes, and returns `status`, or STATUS_FAILED after reporting a failure. */
int archive_close(struct epochfs *fs, int status);
/* Returns `error`. If it is -EBUSY and a mount writes to the archive, the message then names it. */
int archive_explain_busy(const char *path, int error);
