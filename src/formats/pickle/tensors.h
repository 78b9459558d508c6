/* Recognises torch tensors and numpy arrays among the values of a pickle. */
#pragma once

#include "checkpoint/measure.h"

rebuild_fn rebuild_object;
/* For the scanner: names each storage by the keys that lead to it, which stay the same from one
 * save to the next even if its position changes. `name` and `depth` start at 0. */
void name_storages(struct value *value, uint64_t name, unsigned depth);
