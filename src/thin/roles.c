#include "thin/roles.h"

#include "checkpoint/graph.h"
#include "saves/names.h"

/* Those of torch.optim, and of the optimizers that follow its names. */
static const char MOMENTS[] = "exp_avg exp_avg_sq max_exp_avg_sq exp_inf momentum_buffer acc_delta";
static const char OPTIMIZERS[] = "opt opt_state adam adamw sgd";
static const char MODELS[] = "model module net network state_dict model_state_dict model_state ema "
                             "ema_model model_ema state_dict_ema params pytorch_model";
static const char WEIGHTS[] = "kernel embedding";

static bool word_has(const char *word, size_t size, const char *part)
{
    size_t length = strlen(part);

    for (size_t at = 0; at + length <= size; at++)
        if (name_among(word + at, length, part))
            return true;
    return false;
}

static bool word_is_optimizer(const char *word, size_t size)
{
    return word_has(word, size, "optim") || name_among(word, size, OPTIMIZERS);
}

struct name_clues names_of_file(const char *path, bool is_safetensors)
{
    struct name_clues names = {0};

    /* Only safetensors has nothing but the model in a file that is named for that. */
    for (size_t size; *path; path += size + (path[size] != '\0')) {
        size = strcspn(path, "/._-");
        names.optimizer_file |= word_is_optimizer(path, size);
        names.model |= is_safetensors && name_among(path, size, MODELS);
    }
    return names;
}

struct name_clues names_with_key(struct name_clues names, const char *key)
{
    /* The part of a distributed tensor has its corner after an "@". */
    for (size_t size; *key && *key != '@'; key += size + (key[size] && key[size] != '@')) {
        size = strcspn(key, "./@");
        names.optimizer |= word_is_optimizer(key, size);
        names.model |= name_among(key, size, MODELS);
        names.moment |= name_among(key, size, MOMENTS);
        names.weight = word_has(key, size, "weight") || name_among(key, size, WEIGHTS);
    }
    return names;
}

static bool item_has_sibling(const struct item *item, const char *key)
{
    return item->parent && item_find(item->parent, key, strlen(key), 0);
}

bool item_is_optimizer_state(const struct item *item)
{
    return !strcmp(item->key, "state") && item_has_sibling(item, "param_groups");
}

struct name_clues names_with_item(struct name_clues names, const struct item *item)
{
    names = names_with_key(names, item->key);
    names.optimizer |= item_is_optimizer_state(item);
    /* Centred RMSprop takes the root of this less grad_avg squared, which rounding could make
     * negative. So it counts only where its siblings can be seen. */
    names.moment |= !strcmp(item->key, "square_avg") && !item_has_sibling(item, "grad_avg");
    return names;
}

enum tensor_role tensor_role(struct name_clues names, const struct tensor *tensor)
{
    if (tensor->dtype->number < NUMBER_F16 || tensor->dtype->is_complex || tensor->count <= 1 ||
        tensor->rounding == ROUND_NEVER)
        return TENSOR_OTHER;
    if (names_mean_moment(names))
        return TENSOR_MOMENT;
    if (names.optimizer || names.moment || (names.optimizer_file && !(names.model && names.weight)))
        return TENSOR_UNKNOWN;
    if (tensor->rank < 2)
        return TENSOR_OTHER;
    return names.model || names.weight ? TENSOR_WEIGHT : TENSOR_UNKNOWN;
}
