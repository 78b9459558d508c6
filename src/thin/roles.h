/* What a tensor is, going by the names on the way to it: those of its file, and then its keys. */
#pragma once

#include "checkpoint/checkpoint.h"

/* What those names have said so far. */
struct name_clues {
    bool optimizer_file; /* It may hold the model too. */
    bool optimizer, model;
    bool moment; /* One is that of a moment. */
    bool weight; /* The last is that of a weight. */
};

enum tensor_role {
    TENSOR_OTHER,   /* Counters, vectors of the model, random state: meant to stay exact. */
    TENSOR_UNKNOWN, /* Floats that might be worth thinning, but whose names say too little. */
    TENSOR_MOMENT,
    TENSOR_WEIGHT, /* A matrix of the model. */
};

/* `path` leads from the folder of the series to the file. */
struct name_clues names_of_file(const char *path, bool is_safetensors);
/* Adds a key, which may be several joined by dots. */
struct name_clues names_with_key(struct name_clues names, const char *key);
/* Adds an item's key, and what its siblings say of it. */
struct name_clues names_with_item(struct name_clues names, const struct item *item);

/* A model may have a buffer with such a name, and share a file with its optimizer. */
static inline bool names_mean_moment(struct name_clues names)
{
    return names.moment && (names.optimizer || (names.optimizer_file && !names.model));
}

/* Whether it is the `state` of a torch optimizer, which has an entry for each parameter. */
bool item_is_optimizer_state(const struct item *item);
enum tensor_role tensor_role(struct name_clues names, const struct tensor *tensor);
