/* Keeps the library's blocks mapped from one open archive to the next. Mapping them anew would take
 * two thirds of the time of a test that opens thousands of small archives.
 *
 * Link with --wrap=mmap64 and --wrap=munmap. */
#ifndef FAULTS_MAPPINGS_H
#define FAULTS_MAPPINGS_H

#include <stdbool.h>

/* If set, it is asked at each mmap() whether that is to fail. */
extern bool (*mapping_fails)(void);

#endif
