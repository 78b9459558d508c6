/* Help and shell completion, both made from the table of commands. */
#include "base/text.h"
#include "cli/cli.h"

void help_overview(FILE *to)
{
    fputs("Usage: epochfs COMMAND [ARGUMENT...]\n\n"
          "Keeps a whole training run in one append-only archive that mounts as a folder.\n\n"
          "Commands:\n",
          to);
    for (size_t i = 0; commands[i]; i++)
        fprintf(to, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\nWhere a command takes an ARCHIVE, its mount point does as well.\n"
          "\nExample:\n"
          "  epochfs mount run.epochs ckpt\n"
          "  python train.py                 # saves to ckpt/epoch3.pt and so on\n"
          "  epochfs unmount ckpt\n\n"
          "More: 'epochfs COMMAND --help', 'epochfs --version', 'man epochfs'.\n",
          to);
}

static void help_flag(const struct flag *flag)
{
    char letter[] = {'-', flag->letter, ',', '\0'}, name[64];

    snprintf(name, sizeof name, "--%s %s", flag->name, flag->value ? flag->value : "");
    printf("  %-3s %-18s %s\n", flag->letter ? letter : "", name, flag->help);
}

void help_command(const struct command *command)
{
    printf("Usage: epochfs %s %s\n\n%s\n", command->name, command->usage, command->description);
    for (const struct flag *flag = command->flags; flag->name; flag++)
        help_flag(flag);
    help_flag(&(struct flag){'h', "help", NULL, "show this help"});
    if (command->settings) {
        puts("\nOptions for -o:");
        settings_print_help(command->settings);
    }
    printf("\nExample:\n%s", command->example);
}

static void offer(const char *typed, const char *prefix, const char *name)
{
    char word[64];

    snprintf(word, sizeof word, "%s%s", prefix, name);
    if (text_starts_with(word, typed))
        puts(word);
}

static void complete_flags(const struct command *command, const char *typed)
{
    for (const struct flag *flag = command->flags; flag->name; flag++) {
        if (flag->letter)
            offer(typed, "-", (char[]){flag->letter, '\0'});
        offer(typed, "--", flag->name);
    }
    offer(typed, "--", "help");
}

void help_complete(char **words)
{
    const struct command *command = NULL;
    size_t last = 0;

    if (!words[0])
        return;
    for (; words[last + 1]; last++)
        if (strcmp(words[last], "--") == 0)
            return;
    const char *typed = words[last];
    for (size_t i = 0; commands[i]; i++) {
        if (last == 0 || (last == 1 && strcmp(words[0], "help") == 0))
            offer(typed, "", commands[i]->name);
        else if (strcmp(words[0], commands[i]->name) == 0)
            command = commands[i];
    }
    if (last == 0 && typed[0] == '-') {
        offer(typed, "--", "help");
        offer(typed, "--", "version");
    }
    if (!command)
        return;
    if (strcmp(words[last - 1], "-o") == 0 || strcmp(words[last - 1], "--options") == 0)
        settings_complete(command->settings, typed);
    else if (typed[0] == '-')
        complete_flags(command, typed);
}
