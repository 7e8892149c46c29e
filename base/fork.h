/* What a child of fork inherits, and what it does not: it has its parent's memory and open files,
 * but none of its threads, and no use of its CUDA driver. */
#ifndef MLPC_BASE_FORK_H
#define MLPC_BASE_FORK_H

#include <stdbool.h>

#include "base/error.h"

/* The number of forks between the start of the program and this process. Whatever stores it can
 * tell later whether it has been inherited. */
C_API unsigned fork_generation(void);

/* Records that this process has started the CUDA driver. */
C_API void fork_note_cuda(void);
/* Whether an ancestor had. No CUDA call may then be made, not even one that frees. */
C_API bool fork_lost_cuda(void);
/* The same as a failure. */
C_API Status fork_check_cuda(void);

#endif
