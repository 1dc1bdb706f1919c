/* Reading public structs that start with `struct_size`, so that they can grow. */
#ifndef TSRI_BASE_OPTIONS_H
#define TSRI_BASE_OPTIONS_H

#include <tessera/base.h>

/* Copies `given` (NULL for the defaults) into the `size` bytes at `out`. Fields that an older
 * caller lacks become zero; those of a newer caller must be zero. */
tsr_status tsri_options_read(const void *given, const char *type_name, size_t size, void *out);

#define TSRI_READ_OPTIONS(type, given, out) tsri_options_read((given), #type, sizeof(type), (out))

#endif
