/* Offers the vector kernels if the processor can run them, and makes their tables. */
#include "codec/vector/common.h"

#ifdef VECTOR_SIZE

u32v vector_refills[1 << PER_32], vector_spills[1 << PER_32];

static void tables_make(void)
{
    memset(vector_refills, 0x80, sizeof vector_refills);
    memset(vector_spills, 0x80, sizeof vector_spills);
    for (unsigned set = 0; set < 1 << PER_32; set++) {
        uint8_t *refill = (uint8_t *)&vector_refills[set], *spill = (uint8_t *)&vector_spills[set];
        size_t taken = 0, place = (size_t)__builtin_popcount(set);

        for (size_t lane = 0; lane < PER_32; lane++) {
            if (set >> lane & 1)
                store_le16(refill + 4 * lane, (uint16_t)(0x0100 + 0x0202 * taken++));
            else
                store_le16(spill + lane / 4 * 16 + 2 * place++,
                           (uint16_t)(0x0100 + 0x0404 * (lane % 4)));
        }
    }
}

#endif

const struct codec_kernels *kernels_vector(void)
{
#ifdef VECTOR_SIZE
    static const struct codec_kernels kernels = {vector_scan, vector_split, vector_mark,
                                                 vector_encode, vector_decode};
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (vectors_supported()) {
        pthread_once(&once, tables_make);
        return &kernels;
    }
#endif
    return NULL;
}
