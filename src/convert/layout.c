#include "convert/layout.h"

#include <stdlib.h>

void plan_add_slice(struct plan *plan, const struct slice *slice)
{
    struct piece piece = {plan_size(plan), slice_size(slice), plan->text.size, *slice};

    if (!piece.size)
        return;
    if (array_reserve(&plan->pieces, &plan->piece_capacity, plan->piece_count + 1, sizeof piece)) {
        plan->text.failed = true;
        return;
    }
    plan->pieces[plan->piece_count++] = piece;
    plan->pieces_size += piece.size;
}

void plan_add_plan(struct plan *plan, const struct plan *other)
{
    size_t done = 0;

    for (size_t i = 0; i <= other->piece_count; i++) {
        size_t end = i < other->piece_count ? other->pieces[i].text_before : other->text.size;

        if (end > done)
            buffer_put(&plan->text, other->text.data + done, end - done);
        if (i < other->piece_count)
            plan_add_slice(plan, &other->pieces[i].slice);
        done = end;
    }
    plan->text.failed |= other->text.failed;
}

void plan_add_checksum(struct plan *plan, uint64_t offset, uint64_t size, size_t original)
{
    if (array_reserve(&plan->checksums, &plan->checksum_capacity, plan->checksum_count + 1,
                      sizeof *plan->checksums))
        plan->text.failed = true;
    else
        plan->checksums[plan->checksum_count++] = (struct checksum){
            .at = plan_size(plan), .offset = offset, .size = size, .original = original};
    buffer_u32(&plan->text, 0);
}

void plan_free(struct plan *plan)
{
    buffer_free(&plan->text);
    free(plan->pieces);
    free(plan->checksums);
    *plan = (struct plan){0};
}
