/* Which earlier chunk a new one is coded against.
 *
 * The base is always in the chain of the predecessor, the same piece of a tensor in the previous
 * save. The choice rests on the headers of that chain alone, so it needs no decoding, and is the
 * same after a remount. epochfs-design(7) draws the chains of both rules. */
#include "codec/floats.h"
#include "store/private.h"

/* One chunk in the chain of the previous save. */
struct ancestor {
    struct ref ref;
    size_t stored;
    struct chunk_header header; /* Unchecked, and all zero for the root. */
};

/* The chain of the predecessor, down to its root or to a chunk that is coded against its twin. What
 * lies below that one is of another type, so it stands in for the root, and depths count from it.
 */
struct ancestry {
    struct ancestor chain[DEPTH_MAX + 1];
    unsigned floor; /* The true depth of that root, and its index. */
};

/* Puts each chunk at the index of its true depth. A manifest may claim any depth, but chain_step()
 * refuses a header whose depth is over DEPTH_MAX, and the two must agree. */
static bool ancestry_read(struct store *store, const struct chunk_info *previous,
                          struct ancestry *ancestry)
{
    struct chain_walk walk = {
        .store = store, .next = previous->ref, .next_stored = previous->stored};
    struct ancestor root = {.ref = walk.next, .stored = walk.next_stored};
    unsigned depth = previous->depth;

    for (; depth; depth--) {
        if (chain_step(&walk, NULL) || walk.header.depth != depth)
            return false;
        if (walk.header.method == METHOD_CAST)
            break;
        ancestry->chain[depth] = (struct ancestor){walk.ref, walk.stored, walk.header};
        root = (struct ancestor){.ref = walk.next, .stored = walk.next_stored};
    }
    ancestry->floor = depth;
    ancestry->chain[depth] = root;
    while (depth++ < previous->depth)
        ancestry->chain[depth].header.depth -= ancestry->floor;
    return true;
}

static struct base_choice choice_of(const struct ancestor *base, unsigned position,
                                    unsigned min_gain)
{
    return (struct base_choice){base->ref, base->stored, position, min_gain};
}

/* ---- For size ----
 *
 * A position counts saves. The chunk at n is based on the one at n & (n - 1): 7 is coded against 6,
 * 6 against 4, and 4 against 0. So most bases are near, and no chain has more than four hops. After
 * SERIES_PERIOD positions the count starts again, on the old root if that pays. */

enum {
    SERIES_PERIOD = 16,
    /* Percent. A hop slows every read, and a period's first chunk adds one to all the others. */
    HOP_GAIN_MIN = 2,
    PERIOD_GAIN_MIN = 25,
    /* Where a delta is over half the size of its chunk, as for fp32, more hops save little and each
     * makes a load read most of the tensor again. */
    HEAVY_HOPS_MAX = 2,
};

static bool base_suits(const struct chunk_header *base, unsigned position, unsigned hops)
{
    if (!base->depth)
        return true;
    if (!position || base->depth >= hops)
        return false;
    /* Where the rest of the period fits in the hops that are left, the nearest base is best. */
    return base->depth + SERIES_PERIOD - position <= hops ||
           base->position <= (position & (position - 1));
}

static struct base_choice choose_for_size(const struct ancestor *previous, size_t size,
                                          unsigned hops)
{
    unsigned position = (previous->header.position + 1) % SERIES_PERIOD;
    const struct ancestor *base = previous;

    if (previous->stored > size / 2 && hops > HEAVY_HOPS_MAX)
        hops = HEAVY_HOPS_MAX;
    while (!base_suits(&base->header, position, hops))
        base--;
    return choice_of(base, position, position ? HOP_GAIN_MIN : PERIOD_GAIN_MIN);
}

/* ---- For size and the time to load ----
 *
 * A position counts the deltas on one base, from 1. Each lies further from the base than the one
 * before, and so is larger. The sizes in the chain tell when to move on to a nearer base, which
 * adds a hop, and when to give up a base, which takes one away.
 *
 * In compact only the middle saves of the groups follow that rule. The outer saves are coded
 * against their middle, and have position 0, so that they are no bases themselves. */

enum {
    HOPS_MAX = 4,
    DENSE_HOPS_MAX = 2, /* Of those that decode every element. */
    /* One byte in the archive is worth this many that a load has to read. */
    STORED_BYTE_WORTH = 20,
    /* Decoding takes as long as reading a byte for each element, or if only the changed elements
     * are decoded, as reading the delta this many times. */
    SPARSE_DECODE_COST = 2,
    /* Percent. For less, a chunk has no base: the first hop nearly doubles the work of a load. */
    CHAIN_GAIN_MIN = 13,
    MIDDLE_GAIN_MIN = 33, /* Its whole group has to follow that hop. */
    OUTER_GAIN_MIN = 12,  /* As a root it would serve fewer saves than others do. */
};

/* What is expected of the next hop, in bytes of the archive. */
struct forecast {
    bool dense;
    unsigned hops; /* How many it brings with it, itself included. */
    size_t price;  /* What it must save, to make up for what it adds to a load. */
    size_t growth; /* How much each delta on a base outgrows the one before. */
};

static bool is_dense(const struct chunk_header *delta)
{
    return delta->method <= METHOD_FLOAT;
}

/* For a hop like `delta`. In training the growth is about 5/8 of a bit for each element, whatever
 * the type and the learning rate, unless few elements change. */
static struct forecast forecast_from(const struct chunk_header *delta, size_t elements,
                                     enum save_role role)
{
    size_t decoding = is_dense(delta) ? elements : SPARSE_DECODE_COST * delta->size_coded;
    size_t loads = role == SAVE_MIDDLE ? SAVE_GROUP_MAX : 1;

    return (struct forecast){
        .dense = is_dense(delta),
        .hops = role == SAVE_MIDDLE ? 2 : 1,
        .price = loads * (delta->size_coded + decoding) / STORED_BYTE_WORTH,
        .growth = min_u64(elements * 5 / 64, delta->size_coded / 2),
    };
}

static bool hop_fits(const struct ancestor *base, struct forecast hop, unsigned hops)
{
    unsigned dense = hop.dense ? hop.hops : 0;

    for (const struct ancestor *below = base; below->header.depth; below--)
        dense += is_dense(&below->header);
    return base->header.depth + hop.hops <= hops && dense <= DENSE_HOPS_MAX;
}

/* Whether `delta` should become a base, which undoes the growth since position 1. */
static bool new_base_pays(const struct chunk_header *delta, struct forecast hop)
{
    return hop.growth * delta->position > hop.growth + hop.price;
}

/* Whether `base` should get another delta after `last`. A chunk to replace it would take about as
 * much as it did, and undo the growth. So it stays while the next delta costs less than the mean of
 * it and its deltas so far. */
static bool old_base_pays(const struct chunk_header *base, const struct chunk_header *last,
                          struct forecast hop)
{
    size_t replacement = base->depth ? base->size_coded : last->size_alone;

    return last->position < UINT8_MAX &&
           replacement > last->size_coded + hop.price + hop.growth * last->position;
}

static struct base_choice choose_for_loads(const struct ancestor *previous, size_t elements,
                                           enum save_role role, unsigned hops)
{
    unsigned min_gain = role == SAVE_MIDDLE ? MIDDLE_GAIN_MIN : CHAIN_GAIN_MIN;

    while (previous->header.depth && !previous->header.position)
        previous--;
    struct forecast hop = forecast_from(&previous->header, elements, role);
    if (role == SAVE_OUTER) {
        while (!hop_fits(previous, hop, hops))
            previous--;
        return choice_of(previous, 0, OUTER_GAIN_MIN);
    }
    if (!previous->header.depth || (hop_fits(previous, hop, hops) &&
                                    (role == SAVE_NEAR || new_base_pays(&previous->header, hop))))
        return choice_of(previous, 1, min_gain);
    for (const struct ancestor *last = previous; last->header.depth; last--) {
        const struct ancestor *base = last - 1;
        hop = forecast_from(&last->header, elements, role);
        if (hop_fits(base, hop, hops) && old_base_pays(&base->header, &last->header, hop))
            return choice_of(base, last->header.position + 1, min_gain);
    }
    return (struct base_choice){0};
}

void store_expect(struct store *store, enum save_role role)
{
    store->role = role;
}

unsigned store_hops_max(const struct store *store, bool cast)
{
    unsigned hops = store->options.delta == DELTA_AUTO ? HOPS_MAX : store->options.delta;

    /* Without it, a chunk whose twin is as deep as may be would have to be a root. */
    return hops + (cast && hops && hops < DEPTH_MAX);
}

struct base_choice base_choose(struct store *store, const struct chunk_info *info)
{
    unsigned hops = store_hops_max(store, false);
    struct ancestry ancestry;
    struct chunk_info found;

    if (!hops || !base_index_find_similar(&store->bases, info, &found) ||
        !ancestry_read(store, &found, &ancestry) || ancestry.floor >= hops)
        return (struct base_choice){0};
    const struct ancestor *previous = &ancestry.chain[found.depth];
    hops -= ancestry.floor;
    /* Plain bytes do not drift as weights do, and zstd decodes a hop quickly. */
    if (store->options.delta != DELTA_AUTO || info->element == ELEMENT_BYTES)
        return choose_for_size(previous, found.size, hops);
    return choose_for_loads(previous, info->size / mapping_of(info->element).width, store->role,
                            hops);
}
