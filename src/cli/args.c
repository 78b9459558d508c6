/* Parses a subcommand's flags and operands, which may come in any order up to "--". */
#include "cli/cli.h"
#include "base/units.h"

#include <stdarg.h>

int usage_error(const struct command *command, const char *format, ...)
{
    char text[ERROR_TEXT_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    say("%s (see 'epochfs %s%s--help')", text, command ? command->name : "", command ? " " : "");
    return STATUS_USAGE;
}

static int flag_count(const struct command *command)
{
    int count = 0;

    while (count < FLAGS_MAX && command->flags[count].name)
        count++;
    return count;
}

const char *call_flag(const struct call *call, const char *name)
{
    for (int i = 0; i < flag_count(call->command); i++)
        if (strcmp(call->command->flags[i].name, name) == 0)
            return call->values[i];
    return NULL;
}

/* Records a flag. Its value, if it takes one, is `attached` or else the next of `*words`. */
static int flag_take(struct call *call, int index, const char *attached, char ***words)
{
    const struct flag *flag = &call->command->flags[index];
    const char *value = attached;

    if (!flag->value && attached)
        return fail(-EINVAL, "--%s takes no value", flag->name);
    if (flag->value && !attached) {
        if (!**words)
            return fail(-EINVAL, "--%s needs a value, %s", flag->name, flag->value);
        value = *(*words)++;
    }
    call->values[index] = value ? value : "";
    if (flag->letter == 'o')
        return settings_parse(&call->settings, call->values[index], call->command->settings);
    return 0;
}

static int flag_refuse(const struct command *command, const char *dashes, const char *name)
{
    struct guess guess = {.typed = name};

    for (int i = 0; i < flag_count(command); i++)
        guess_offer(&guess, command->flags[i].name);
    guess_offer(&guess, "help");
    if (guess.best)
        return fail(-EINVAL, "unknown option '%s%s'; did you mean '--%s'?", dashes, name,
                    guess.best);
    return fail(-EINVAL, "unknown option '%s%s'", dashes, name);
}

static int parse_long(struct call *call, const char *word, char ***words)
{
    const char *equals = strchr(word, '=');
    char name[64];

    snprintf(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    for (int i = 0; i < flag_count(call->command); i++)
        if (strcmp(call->command->flags[i].name, name) == 0)
            return flag_take(call, i, equals ? equals + 1 : NULL, words);
    return flag_refuse(call->command, "--", name);
}

static int parse_letters(struct call *call, const char *word, char ***words)
{
    const struct command *command = call->command;
    int error = 0;

    for (const char *letter = word; *letter && !error; letter++) {
        int i = 0;
        while (i < flag_count(command) && command->flags[i].letter != *letter)
            i++;
        if (i == flag_count(command))
            return flag_refuse(command, "-", word);
        if (command->flags[i].value)
            return flag_take(call, i, letter[1] ? letter + 1 : NULL, words);
        error = flag_take(call, i, NULL, words);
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

int call_run(const struct command *command, char **words)
{
    struct call call = {.command = command, .before_dashes = -1};

    settings_init(&call.settings);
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
    return command->run(&call);
}
