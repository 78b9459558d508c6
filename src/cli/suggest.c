/* Finds the known word that is nearest to a mistyped one. */
#include "cli/cli.h"

enum { GUESS_LENGTH_MAX = 31 };

/* The fewest letters to add, drop, change or swap with a neighbour. */
static size_t edit_distance(const char *a, size_t a_size, const char *b, size_t b_size)
{
    uint8_t cost[GUESS_LENGTH_MAX + 1][GUESS_LENGTH_MAX + 1] = {{0}};

    for (size_t i = 0; i <= a_size; i++) {
        for (size_t j = 0; j <= b_size; j++) {
            uint64_t best = i + j;
            if (i && j)
                best = min_u64(min_u64(cost[i - 1][j], cost[i][j - 1]) + 1,
                               cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = min_u64(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)best;
        }
    }
    return cost[a_size][b_size];
}

void guess_offer(struct guess *guess, const char *word)
{
    size_t typed = strlen(guess->typed), size = strlen(word);

    if (typed > GUESS_LENGTH_MAX || size > GUESS_LENGTH_MAX)
        return;
    bool begins = typed >= 3 && strncmp(word, guess->typed, typed) == 0;
    size_t distance = begins ? 1 : edit_distance(guess->typed, typed, word, size);
    if (distance <= (typed + 2) / 3 && (!guess->best || distance < guess->distance)) {
        guess->best = word;
        guess->distance = distance;
    }
}

int guess_refuse(const struct guess *guess, const char *noun, const char *typed_prefix,
                 const char *best_prefix)
{
    if (!guess->best)
        return fail(-EINVAL, "unknown %s '%s%s'", noun, typed_prefix, guess->typed);
    return fail(-EINVAL, "unknown %s '%s%s'; did you mean '%s%s'?", noun, typed_prefix,
                guess->typed, best_prefix, guess->best);
}
