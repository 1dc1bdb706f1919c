/* Functions that stand in for those of a library that is loaded on first use.
 *
 * The program includes this too, so it may use only libc. */
#ifndef TSRI_BASE_FORWARD_H
#define TSRI_BASE_FORWARD_H

#include <stdatomic.h>

/* The body of the function `name`. It passes the last arguments to what `look_up("name")` gives,
 * and returns `if_absent` if that is NULL. */
#define TSRI_FORWARD(look_up, name, if_absent, ...)                                                \
    static _Atomic(void *) known;                                                                  \
    void *found = atomic_load(&known);                                                             \
    if (!found)                                                                                    \
        atomic_store(&known, found = look_up(#name));                                              \
    return found ? (__extension__(__typeof__(&(name))) found)(__VA_ARGS__) : (if_absent)

#endif
