/* Compiles only if the public structures have the sizes that existing programs rely on. */
#include <epochfs.h>

#ifdef __LP64__
_Static_assert(sizeof(struct epochfs_retention) == 16, "as in 1.0.0");
_Static_assert(sizeof(struct epochfs_options) == 152, "as in 1.0.0");
_Static_assert(sizeof(struct epochfs_space) == 32, "as in 1.0.0");
_Static_assert(sizeof(struct epochfs_stat) == 96, "as in 1.0.0");
_Static_assert(sizeof(struct epochfs_new) == 40, "as in 1.0.0");
_Static_assert(sizeof(struct epochfs_difference) == 128, "as in 1.0.0");
_Static_assert(sizeof(struct epochfs_damage) == 96, "as in 1.0.0");
_Static_assert(sizeof(struct epochfs_verdict) == 80, "as in 1.0.0");
_Static_assert(sizeof(struct epochfs_usage) == 184, "as in 1.0.0");
_Static_assert(sizeof(struct epochfs_save) == 48, "as in 1.0.0");
_Static_assert(sizeof(struct epochfs_pruned) == 64, "as in 1.0.0");
_Static_assert(sizeof(struct epochfs_event) == 64, "as in 1.0.0");
_Static_assert(sizeof(struct epochfs_copy_options) == 96, "as first released");
_Static_assert(sizeof(struct epochfs_comparison) == 248, "as first released");
_Static_assert(sizeof(struct epochfs_metric) == 16, "as first released");
_Static_assert(sizeof(struct epochfs_save_info) == 168, "as first released");
_Static_assert(sizeof(struct epochfs_item) == 112, "as first released");
_Static_assert(sizeof(struct epochfs_thin_rules) == 96, "as first released");
_Static_assert(sizeof(struct epochfs_thinned_save) == 88, "as first released");
_Static_assert(sizeof(struct epochfs_thinned) == 72, "as first released");
#endif

int main(void)
{
    return 0;
}
