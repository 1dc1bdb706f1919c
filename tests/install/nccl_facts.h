/* What a header for NCCL says of its ABI. */
#ifndef TESTS_INSTALL_NCCL_FACTS_H
#define TESTS_INSTALL_NCCL_FACTS_H

#include <stddef.h>

typedef struct nccl_facts {
    size_t numbers[32];
    const char *settings; /* Those of a default ncclConfig_t. */
    size_t settings_bytes;
} nccl_facts;

nccl_facts real_facts(void);
nccl_facts declared_facts(void);

#endif
