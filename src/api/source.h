/* Records source for a caller that has chosen the files before it opened the archive. */
#pragma once

#include "source/collect.h"

/* Records what source_find() chose. `scan` is a struct source_scan. */
int handle_record_source(void *scan, struct epochfs *fs);
