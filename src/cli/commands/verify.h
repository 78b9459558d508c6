/* How verify and compact show damage. */
#ifndef CLI_COMMANDS_VERIFY_H
#define CLI_COMMANDS_VERIFY_H

#include <epochfs.h>

/* An epochfs_damage_fn that prints text. Its context is the `struct progress` to make way in. */
int damage_print(void *progress, const struct epochfs_damage *damage);

#endif
