/* Reading and writing public structs that start with `struct_size`, so that they can grow. */
#ifndef TSRI_BASE_OPTIONS_H
#define TSRI_BASE_OPTIONS_H

#include <tessera/base.h>

/* Makes a struct of `size` bytes at `out` from `given` (NULL for the defaults). Fields that an
 * older caller lacks become zero; those of a newer caller must be zero. After a failure, `out` has
 * what could be read. */
tsr_status tsri_options_read(const void *given, const char *type_name, size_t size, void *out);

/* Refuses a `reserved` field that is set, which only a newer caller may do. */
tsr_status tsri_options_check_reserved(const char *type_name, int32_t reserved);

/* Refuses `reproducible` together with `native_reductions`. */
tsr_status tsri_options_check_arithmetic(int32_t reproducible, int32_t native_reductions);

/* Copies the fields that both structs have, apart from `struct_size`, to the caller's `out`. */
tsr_status tsri_result_write(const void *result, const char *type_name, size_t size, void *out);

#define TSRI_READ_OPTIONS(type, given, out) tsri_options_read((given), #type, sizeof(type), (out))
#define TSRI_CHECK_RESERVED(type, opts) tsri_options_check_reserved(#type, (opts)->reserved)
#define TSRI_WRITE_RESULT(type, result, out) tsri_result_write((result), #type, sizeof(type), (out))

#endif
