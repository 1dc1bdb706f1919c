/* Where the program puts a rank's tensors: one row for each pair of --device and --buffers. */
#ifndef CLI_STORAGE_H
#define CLI_STORAGE_H

#include <tessera/context.h>

typedef struct buffer {
    void *data; /* What a run gets. */
    void *host; /* What the verifier gets; the same unless `data` is on a device. */
    size_t bytes;
} buffer;

typedef struct storage {
    const char *device;
    const char *buffers;
    tsr_memory memory;
    /* Sets `data` and `host` for a positive number of `bytes`. */
    tsr_status (*allocate)(tsr_context *context, buffer *out);
    /* Accepts a buffer that was never allocated. */
    void (*release)(tsr_context *context, buffer *owned);
    /* Copy `host` to `data` and back; NULL where they are the same. */
    tsr_status (*upload)(const buffer *both);
    tsr_status (*download)(const buffer *both);
    /* Optional. Collective: readies a new context for a --backend, with or without --cuda-ipc. */
    tsr_status (*open)(tsr_context *context, const char *backend, bool ipc);
} storage;

extern const storage cuda_user_storage;
extern const storage cuda_shared_storage;

tsr_status storage_find(const char *device, const char *buffers, const storage **out);

/* The memory of this host, or of this control group if that is less. */
double storage_host_bytes(void);

#endif
