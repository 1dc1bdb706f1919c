/* Lists of numbers in a flag's value: "8x8", "1,0", and for ranks "0-3,8".
 *
 * `name` is the flag's, for messages. NULL text gives no values. Release them with free(), even
 * after a failure. */
#ifndef CLI_LISTS_H
#define CLI_LISTS_H

#include <tessera/base.h>

typedef struct extent_list {
    int count;
    int64_t *values;
} extent_list;

typedef struct int_list {
    int count;
    int *values;
} int_list;

tsr_status list_read_extents(const char *name, const char *text, extent_list *out);
tsr_status list_read_ints(const char *name, const char *text, int limit, int_list *out);
tsr_status list_read_ranks(const char *name, const char *text, int_list *out);

#endif
