/* Parses a subcommand's flags and operands, which may come in any order up to "--". */
#include "cli/cli.h"

int usage_error(const struct command *command, const char *format, ...)
{
    char text[ERROR_TEXT_MAX];

    FORMAT_ARGUMENTS(text, format);
    say("%s (see 'epochfs %s%s--help')", text, command ? command->name : "", command ? " " : "");
    return STATUS_USAGE;
}

static const struct flag *flag_named(const struct command *command, const char *name)
{
    for (const struct flag *flag = command->flags; flag->name; flag++)
        if (strcmp(flag->name, name) == 0)
            return flag;
    return NULL;
}

const char *call_flag(const struct call *call, const char *name)
{
    const struct flag *flag = flag_named(call->command, name);

    assert(flag);
    return call->values[flag - call->command->flags];
}

/* Records a flag. Its value, if it takes one, is `attached` or else the next of `*words`. */
static int flag_take(struct call *call, const struct flag *flag, const char *attached,
                     char ***words)
{
    const char *value = attached ? attached : "";

    if (!flag->value && attached)
        return fail(-EINVAL, "--%s takes no value", flag->name);
    if (flag->value && !attached) {
        if (!**words)
            return fail(-EINVAL, "--%s needs a value, %s", flag->name, flag->value);
        value = *(*words)++;
    }
    if (flag->value && flag->letter != 'o' && call->values[flag - call->command->flags])
        call->repeated = flag;
    call->values[flag - call->command->flags] = value;
    return flag->letter == 'o' ? options_split(value, settings_take, call) : 0;
}

static int flag_refuse(const struct command *command, const char *dashes, const char *name)
{
    struct guess guess = {.typed = name};

    for (const struct flag *flag = command->flags; flag->name; flag++)
        guess_offer(&guess, flag->name);
    guess_offer(&guess, "help");
    return guess_refuse(&guess, "option", dashes, "--");
}

static int parse_long(struct call *call, const char *word, char ***words)
{
    const char *equals = strchr(word, '=');
    char name[64];

    snprintf(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    const struct flag *flag = flag_named(call->command, name);
    return flag ? flag_take(call, flag, equals ? equals + 1 : NULL, words)
                : flag_refuse(call->command, "--", name);
}

static int parse_letters(struct call *call, const char *word, char ***words)
{
    int error = 0;

    for (const char *letter = word; *letter && !error; letter++) {
        const struct flag *flag = call->command->flags;
        while (flag->name && flag->letter != *letter)
            flag++;
        if (!flag->name)
            return flag_refuse(call->command, "-", word);
        if (flag->value)
            return flag_take(call, flag, letter[1] ? letter + 1 : NULL, words);
        error = flag_take(call, flag, NULL, words);
    }
    return error;
}

/* Moves the operands to the front of `words`. Returns 1 if help is wanted. */
static int call_parse(struct call *call, char **words)
{
    int error = 0;

    call->operands = words;
    while (*words && !error) {
        char *word = *words++;
        if (call->before_dashes >= 0 || word[0] != '-' || !word[1])
            call->operands[call->count++] = word;
        else if (strcmp(word, "--") == 0)
            call->before_dashes = call->count;
        else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0)
            return 1;
        else if (word[1] == '-')
            error = parse_long(call, word + 2, &words);
        else
            error = parse_letters(call, word + 1, &words);
    }
    call->operands[call->count] = NULL;
    return error;
}

/* Runs a command whose first operand is its one archive, or a mount point in place of that. */
static int call_run_on_archive(struct call *call)
{
    const struct command *command = call->command;
    struct epochfs_options *reading = command->settings & FOR_PAST ? &call->settings.options : NULL;
    int status =
        archives_find(call->operands[0], &call->archives, reading) ? report(NULL) : STATUS_OK;

    if (status == STATUS_OK) {
        call->operands[0] = call->archives.names[0];
        status = command->run ? command->run(call) : archive_read(call, command->read);
    }
    name_list_free(&call->archives);
    return status;
}

int call_run(const struct command *command, char **words)
{
    struct call call = {.command = command, .before_dashes = -1};

    options_default(&call.settings.options);
    int result = call_parse(&call, words);
    if (result < 0 && call.count > command->least && strstr(command->usage, " -- "))
        return usage_error(command, "%s; expected ARCHIVE DIR -- COMMAND", error_text());
    if (result < 0)
        return usage_error(command, "%s", error_text());
    if (result > 0) {
        help_command(command);
        return STATUS_OK;
    }
    if (call.count < command->least || call.count > command->most)
        return usage_error(command, "too %s arguments; usage: epochfs %s %s",
                           call.count < command->least ? "few" : "many", command->name,
                           command->usage);
    bool mounts = command->settings & FOR_MOUNTS || command == &command_unmount;
    return mounts ? command->run(&call) : call_run_on_archive(&call);
}
