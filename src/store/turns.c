/* Keeps two workers from coding twins at the same time.
 *
 * A chunk enters the base index only once it is stored, so neither would find the other. The chunks
 * that are being coded are listed here, and each waits for the earlier ones that may be its twin.
 */
#include "store/private.h"

static bool twin_is_in_the_works(const struct store *store, const struct chunk_turn *turn)
{
    const struct chunk_info *ours = turn->info;

    for (const struct list *link = store->turns.next; link != &turn->link; link = link->next) {
        const struct chunk_info *theirs = CONTAINER_OF(link, struct chunk_turn, link)->info;
        if (twin_size(ours->element, ours->size, theirs->element) == theirs->size &&
            sketch_twins(ours->element, &ours->sketch, theirs->element, &theirs->sketch))
            return true;
    }
    return false;
}

void turn_begin(struct store *store, struct chunk_turn *turn, const struct chunk_info *info)
{
    turn->info = info;
    pthread_mutex_lock(&store->lock);
    list_append(&store->turns, &turn->link);
    /* Those before it have the hold and a workspace already, so they need nothing that it has. */
    while (store->options.delta && twin_is_in_the_works(store, turn))
        pthread_cond_wait(&store->turn_ended, &store->lock);
    pthread_mutex_unlock(&store->lock);
}

void turn_end(struct store *store, struct chunk_turn *turn)
{
    pthread_mutex_lock(&store->lock);
    list_remove(&turn->link);
    pthread_cond_broadcast(&store->turn_ended);
    pthread_mutex_unlock(&store->lock);
}
