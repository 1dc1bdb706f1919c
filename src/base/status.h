/* Failing with a message, and passing failures up. */
#ifndef TSRI_BASE_STATUS_H
#define TSRI_BASE_STATUS_H

#include <tessera/base.h>

#define TSRI_MESSAGE_BYTES 768

/* tsr_fail() in a form whose result compilers and analysers can see. `status` is read twice. */
#define tsri_fail(status, ...) ((void)tsr_fail((status), __VA_ARGS__), (status))

/* Returns from the calling function if `call` fails. */
#define TSRI_TRY(call)                                                                             \
    do {                                                                                           \
        tsr_status tsri_try_status = (call);                                                       \
        if (tsri_try_status != TSR_OK)                                                             \
            return tsri_try_status;                                                                \
    } while (0)

/* Returns from the calling function, naming the argument, if it is NULL. */
#define TSRI_REQUIRE(pointer)                                                                      \
    do {                                                                                           \
        if (!(pointer))                                                                            \
            return tsri_fail(TSR_ERR_INVALID, "%s: %s is NULL", __func__, #pointer);               \
    } while (0)

#endif
